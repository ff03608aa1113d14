"""The same data in any form is the same pool, and so gives the same result."""

import json
import pickle
import shutil
import struct
from collections import defaultdict

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import torch
import torchvision
from helpers import blobs, encoded, pictures, write_folders
from hypothesis import given
from hypothesis import strategies as st

import fewshot_uq
from fewshot_uq.data.images import decode
from fewshot_uq.data.source import Source

SPLITS = {
    "train": pictures(["n01532829", "n01558993"], 11, seed=1),
    "val": pictures(["n01855672", "n02091244"], 11, seed=2),
    "test": pictures(["n01930112", "n01981276", "n02099601"], 11, seed=3),
}
EVERYTHING = SPLITS["train"] | SPLITS["val"] | SPLITS["test"]


def opened(source, root=None):
    return Source.model_validate(source).open(root)


def assert_holds(pool, by_class):
    assert pool.classes == tuple(by_class)
    assert pool.class_sizes.tolist() == [len(images) for images in by_class.values()]
    np.testing.assert_array_equal(
        [decode(x) for x in pool.items], np.concatenate(list(by_class.values()))
    )


def entries(by_class):
    """(class, index, image), in an order that no reader may rely on."""
    return [
        (name, i, image) for name, images in by_class.items() for i, image in enumerate(images)
    ][::-1]


def stacked(by_class):
    names = list(by_class)[::-1]
    return names, np.concatenate([by_class[n] for n in names]), np.repeat(range(len(names)), 11)


def ravi(root, lists="."):
    for folder in ("images", lists):
        (root / folder).mkdir(exist_ok=True)
    for split, by_class in SPLITS.items():
        for name, i, image in entries(by_class):
            (root / "images" / f"{name}{i:08}.png").write_bytes(encoded(image))
        rows = [f"{name}{i:08}.png,{name}\n" for name, i, _ in entries(by_class)]
        (root / lists / f"{split}.csv").write_text("filename,label\n" + "".join(rows))


def feat(root):
    ravi(root, "split")


def csv_lists(root, header, row):
    write_folders(root / "images", EVERYTHING)
    for split, by_class in SPLITS.items():
        rows = [row.format(name=name, i=i) for name, i, _ in entries(by_class)]
        (root / f"{split}.csv").write_text("\n".join([header, *rows]))


def libfewshot(root):
    csv_lists(root, "filename,label", "{name}/{i}.png,{name}")


def easyfsl(root):
    csv_lists(root, "class_name,image_name", "{name},{i}")


def split_folders(root):
    for split, by_class in SPLITS.items():
        write_folders(root / split, by_class)


def class_folders(root):
    write_folders(root, EVERYTHING)


def ren(root, key=str):
    for split, by_class in SPLITS.items():
        names, images, labels = stacked(by_class)
        rows = {key(name): np.flatnonzero(labels == n).tolist() for n, name in enumerate(names)}
        content = pickle.dumps({key("image_data"): images, key("class_dict"): rows}, protocol=2)
        (root / f"mini-imagenet-cache-{split.replace('val', 'validation')}.pkl").write_bytes(
            content
        )


def ren_with_byte_keys(root):
    ren(root, str.encode)


class Python2Pickler(pickle._Pickler):
    """Writes bytes as Python 2's str, which only latin1 can read back."""

    dispatch = pickle._Pickler.dispatch | {
        bytes: lambda self, x: self.write(pickle.BINSTRING + struct.pack("<i", len(x)) + x)
    }


def metaoptnet(root):
    files = {
        "train_phase_train": "train",
        "train_phase_test": "train",
        "val": "val",
        "test": "test",
    }
    for word, split in files.items():
        names, images, labels = stacked(SPLITS[split])
        content = {
            "data": images,
            "labels": list(labels + 80),
            "catname2label": {n: 80 + i for i, n in enumerate(names)},
        }
        with (root / f"miniImageNet_category_split_{word}.pickle").open("wb") as file:
            Python2Pickler(file, 2).dump(content)


def closer_look(root):
    write_folders(root / "images", EVERYTHING)
    for word, by_class in zip(["base", "val", "novel"], SPLITS.values(), strict=True):
        content = {
            "label_names": list(EVERYTHING),
            "image_names": [f"/home/other/data/{name}/{i}.png" for name, i, _ in entries(by_class)],
            "image_labels": [list(EVERYTHING).index(name) for name, _, _ in entries(by_class)],
        }
        (root / f"{word}.json").write_text(json.dumps(content))


def torchmeta(root):
    for split, by_class in SPLITS.items():
        with h5py.File(root / f"{split}_data.hdf5", "w") as file:
            for name, images in by_class.items():
                file[f"datasets/{name}"] = images


def torchmeta_encoded(root):
    for split, by_class in SPLITS.items():
        with h5py.File(root / f"{split}_data.hdf5", "w") as file:
            for name, images in by_class.items():
                rows = file.create_dataset(
                    f"datasets/{name}", len(images), h5py.vlen_dtype(np.uint8)
                )
                for i, image in enumerate(images):
                    rows[i] = np.frombuffer(encoded(image), np.uint8)


def hugging_face(root):
    (root / "data").mkdir()
    about = {"info": {"features": {"label": {"names": list(EVERYTHING), "_type": "ClassLabel"}}}}
    for part, split in enumerate(["train", "validation", "test"]):
        rows = [
            {
                "image": {"bytes": encoded(image), "path": f"{name}_{i}.png"},
                "label": list(EVERYTHING).index(name),
            }
            for name, i, image in entries(EVERYTHING)[part::3]
        ]
        table = pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps(about)})
        pq.write_table(table, root / "data" / f"{split}-00000-of-00001.parquet")


def archive(kind, layout):
    def write(root):
        (root / "content" / "wrapper").mkdir(parents=True)
        layout(root / "content" / "wrapper")
        return shutil.make_archive(root / "set", kind, root / "content")

    write.__name__ = kind
    return write


def image_arrays(root):
    names, images, labels = stacked(EVERYTHING)
    np.savez(root / "set.npz", images=images, labels=labels, classes=names)


IMAGE_FORMS = [
    *(ravi, feat, libfewshot, easyfsl, split_folders, class_folders, ren, ren_with_byte_keys),
    *(metaoptnet, closer_look, torchmeta, torchmeta_encoded, hugging_face, image_arrays),
    *(archive("zip", class_folders), archive("gztar", ravi), archive("tar", split_folders)),
]


@pytest.mark.parametrize("form", IMAGE_FORMS)
def test_every_image_form_gives_the_same_splits(form, tmp_path):
    root = tmp_path / "my données"
    root.mkdir()
    path = form(root) or root
    for choice, split in {"": "test", "@novel": "test", "@val": "val", "@base": "train"}.items():
        assert_holds(opened(f"{path}{choice}"), SPLITS[split])
    assert_holds(opened(f"{path}@all"), dict(sorted(EVERYTHING.items())))
    chosen = ["n01532829", "n02099601"]
    assert_holds(opened(f"{path}@{','.join(chosen)}"), {name: EVERYTHING[name] for name in chosen})


def test_image_forms_give_the_same_figures(images, tmp_path):
    frames = []
    for form in (ravi, ren, hugging_face):
        (root := tmp_path / form.__name__).mkdir()
        form(root)
        frames.append(fewshot_uq.run(**images | {"id": root}).per_episode())
    assert frames[0].equals(frames[1])
    assert frames[0].equals(frames[2])


def test_train_phase_test_is_known_to_hold_base_classes(tmp_path):
    metaoptnet(tmp_path)
    path = tmp_path / "miniImageNet_category_split_train_phase_test.pickle"
    assert "2 of the 64 base classes" in opened(path).split
    with pytest.raises(fewshot_uq.InputError, match="only base classes"):
        opened(f"{path}@test")


def test_a_list_finds_its_images_under_the_data_root(tmp_path):
    (lists := tmp_path / "a" / "lists").mkdir(parents=True)
    easyfsl(lists)
    (lists / "images").rename(tmp_path / "imagenet")
    with pytest.raises(fewshot_uq.InputError, match="--data-root"):
        opened(lists / "test.csv")
    assert_holds(opened(lists / "test.csv", tmp_path / "imagenet"), SPLITS["test"])


BIRDS = pictures(
    [
        "001.Black_footed_Albatross",
        "002.Laysan_Albatross",
        "004.Groove_billed_Ani",
        "012.Yellow_headed_Blackbird",
    ]
)


@pytest.mark.parametrize(
    "place", ["images", "CUB_200_2011/images", "cubirds200/CUB_200_2011/images"]
)
def test_a_partial_cub_is_split_by_its_folders_numbers(tmp_path, place):
    folder = write_folders(tmp_path / place, BIRDS)
    if place != "images":
        (folder.parent / "images.txt").write_text("")
        write_folders(folder.parent / "segmentations", BIRDS)
    pool = opened(tmp_path)
    assert pool.classes == ("004.Groove_billed_Ani", "012.Yellow_headed_Blackbird")
    assert pool.split == "2 of the 50 test classes of CUB (Chen et al. 2019)"
    assert opened(f"{tmp_path}@val").classes == ("002.Laysan_Albatross",)
    assert opened(f"{tmp_path}@1,12").classes == (
        "001.Black_footed_Albatross",
        "012.Yellow_headed_Blackbird",
    )


def test_a_sources_own_split_of_cub_is_kept_and_named(tmp_path):
    write_folders(tmp_path / "test", BIRDS)
    assert len(opened(tmp_path).classes) == 4
    assert "not the split of Chen" in opened(tmp_path).split


@pytest.mark.parametrize(
    "names", [["001.ak47", "002.american-flag", "004.baseball-bat"], ["bus", "car", "train"]]
)
def test_other_folders_are_not_mistaken_for_splits(tmp_path, names):
    assert_holds(opened(write_folders(tmp_path, pictures(names))), pictures(names))


def test_the_real_data_sets(shared):
    mini, cub = opened(shared / "data" / "mini-imagenet"), opened(shared / "data" / "cub")
    assert mini.class_sizes.tolist() == [600] * 20
    assert "all 16 val classes" in opened(f"{shared}/data/mini-imagenet@val").split
    assert (len(cub.labels), cub.split) == (
        1663,
        "28 of the 50 test classes of CUB (Chen et al. 2019)",
    )


ROWS, LABELS = blobs(classes=12, size=4, width=6)


def feature_pickle(path):
    by_class = defaultdict(list)
    for row, label in zip(ROWS, LABELS, strict=True):
        by_class[label].append(row)
    path.write_bytes(pickle.dumps(by_class, protocol=5 if path.suffix == ".pkl" else 2))


def padded_hdf5(path):
    with h5py.File(path, "w") as file:
        file["all_feats"], file["all_labels"] = (
            np.pad(ROWS, ((0, 5), (0, 0))),
            np.pad(LABELS, (0, 5)),
        )
        file["count"] = [len(ROWS)]


FEATURE_FORMS = {
    "f.pkl": feature_pickle,
    "f.plk": feature_pickle,
    "f.hdf5": padded_hdf5,
    "f.parquet.gzip": lambda p: pd.DataFrame(
        {"embedding": list(ROWS), "class_name": LABELS.astype(str)}
    ).to_parquet(p, compression="gzip"),
    "f.npz": lambda p: np.savez(p, features=ROWS.astype(np.float64), labels=LABELS.astype(float)),
    "f.safetensors": lambda p: safetensors.numpy.save_file({"features": ROWS, "labels": LABELS}, p),
    "f.pt": lambda p: torch.save({"features": torch.tensor(ROWS), "labels": LABELS}, p),
    "pair.PT": lambda p: torch.save((torch.tensor(ROWS)[..., None, None], torch.tensor(LABELS)), p),
}


@pytest.mark.parametrize("name", FEATURE_FORMS)
def test_every_feature_form_gives_the_same_pool(name, tmp_path):
    FEATURE_FORMS[name](tmp_path / name)
    pool = opened(tmp_path / name)
    np.testing.assert_array_equal(pool.items, ROWS)
    np.testing.assert_array_equal(pool.labels, LABELS)
    assert pool.classes == tuple(map(str, range(12)))


@pytest.mark.parametrize("name", FEATURE_FORMS)
@given(share=st.floats(0, 0.98))
def test_a_file_cut_short_is_refused(name, tmp_path_factory, share):
    path = tmp_path_factory.mktemp("cut") / name
    FEATURE_FORMS[name](path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(fewshot_uq.InputError, match=name):
        opened(path)


def test_python_objects_give_the_same_pool(tmp_path):
    test = SPLITS["test"]
    names, images, labels = stacked(test)
    named, folder = np.array(names)[labels], write_folders(tmp_path, test)
    assert_holds(opened((images, named)), test)
    assert_holds(opened((torch.tensor(images).permute(0, 3, 1, 2) / 255, list(named))), test)
    assert_holds(opened(test), test)
    for transform in (None, torchvision.transforms.ToTensor()):
        dataset = torchvision.datasets.ImageFolder(folder, transform)
        dataset.samples.sort(key=lambda sample: (sample[1], len(sample[0]), sample[0]))
        assert_holds(opened(dataset), test)


@pytest.mark.parametrize(
    ("transform", "words"),
    [
        (torchvision.transforms.Normalize(0.5, 0.2), "without normalisation"),
        (torchvision.transforms.RandomCrop(8), "random"),
    ],
)
def test_data_sets_that_would_mislead_are_refused(tmp_path, transform, words):
    both = torchvision.transforms.Compose([torchvision.transforms.ToTensor(), transform])
    with pytest.raises(fewshot_uq.InputError, match=words):
        opened(torchvision.datasets.ImageFolder(write_folders(tmp_path, SPLITS["test"]), both))


def test_torchvision_sets_by_name_need_only_the_split_they_read(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (6, 28, 28), np.uint8)
    (raw := tmp_path / "FashionMNIST" / "raw").mkdir(parents=True)
    (raw / "t10k-images-idx3-ubyte").write_bytes(
        struct.pack(">4i", 2051, 6, 28, 28) + images.tobytes()
    )
    (raw / "t10k-labels-idx1-ubyte").write_bytes(
        struct.pack(">2i", 2049, 6) + bytes([8, 8, 8, 1, 1, 1])
    )
    rgb = images[..., None].repeat(3, -1)
    for name in ("fashion-mnist", "FashionMNIST", "torchvision:FashionMNIST"):
        assert_holds(opened(name, tmp_path), {"Bag": rgb[:3], "Trouser": rgb[3:]})
