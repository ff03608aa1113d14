"""What whole networks are trained and tested on."""

import shutil

import helpers
import numpy as np
import pytest
import timm
import torch
from helpers import pictures, train_networks, write_folders
from PIL import Image

from fewshot_uq import InputError
from fewshot_uq.config.networks import NetworkConfig
from fewshot_uq.data.opening import located
from fewshot_uq.networks.sources import load_data

CLASSES = ["ant", "bee", "cat"]


def write_splits(root, by_class, size=12):
    write_folders(root / "train", {name: x[:size] for name, x in by_class.items()})
    write_folders(root / "test", {name: x[size:] for name, x in by_class.items()})
    return root


@pytest.fixture
def settings(tmp_path):
    return {
        "id": write_splits(tmp_path / "id", pictures(CLASSES, 16)),
        "ood": write_folders(tmp_path / "ood", pictures("xy", 10, pixels=40, seed=1)),
        "network": "convnet",
        "methods": "edl",
    }


def loaded(settings, **changes):
    return load_data(located(NetworkConfig.load(None, settings | changes)), True)[0]


def test_a_convnet_on_class_folders(cli, settings, tmp_path):
    (tmp_path / "c.yaml").write_text("augment: flip, crop, rotate\nmethods: softmax")
    del settings["methods"]
    outcome = cli(
        "network", tmp_path / "c.yaml", **settings, epochs=25, batch_size=7, out=tmp_path / "out"
    )
    assert "3 classes of id (36)" in " ".join(outcome.out.split())
    assert "softmax,accuracy,,,,100.0" in (tmp_path / "out" / "summary.csv").read_text()


def test_images_arrive_as_they_were_saved(settings):
    data, saved = loaded(settings), np.stack(list(pictures(CLASSES, 16).values()))
    for inputs, expected in (data.train, saved[:, :12]), (data.test, saved[:, 12:]):
        assert np.array_equal(inputs.permute(0, 2, 3, 1), np.concatenate(expected))
    assert data.ood["ood"].shape == (20, 3, 12, 12)


def test_the_form_of_the_files_does_not_matter(settings, tmp_path):
    saved = np.stack(list(pictures(CLASSES, 16).values()))
    arrays = {
        key: (np.concatenate(part), np.repeat(CLASSES, part.shape[1]))
        for key, part in {"id": saved[:, :12], "test": saved[:, 12:]}.items()
    }
    (settings["id"] / "train" / "ant" / ".DS_Store").write_text("x")
    first, second = loaded(settings), loaded(settings, **arrays)
    for key in ("train", "test"):
        assert getattr(first.record, key).fingerprint == getattr(second.record, key).fingerprint


def test_labels_match_by_name_when_the_test_data_lack_a_class(settings):
    shutil.rmtree(settings["id"] / "test" / "ant")
    assert loaded(settings).test_labels.tolist() == [1] * 4 + [2] * 4


def test_some_classes_against_the_others(settings):
    data = loaded(settings, id=f"{settings['id']}@ant,cat", ood=f"{settings['id']}@bee")
    assert data.record.train.classes == ["ant", "cat"]
    assert [len(x) for x in (data.train, data.test, *data.ood.values())] == [24, 8, 4]


def test_a_data_set_with_a_few_shot_split_keeps_every_class(settings, tmp_path):
    birds = ["001.Black_footed_Albatross", "002.Laysan_Albatross", "004.Groove_billed_Ani"]
    assert loaded(
        settings, id=write_splits(tmp_path / "cub", pictures(birds, 16))
    ).record.train.classes == list(birds)


def test_enlarged_ood_images_are_no_sharper_than_the_training_images(settings):
    small, large = (loaded(settings, image_size=size).ood["ood"][0] for size in (12, 40))
    enlarged = Image.fromarray(small.permute(1, 2, 0).numpy()).resize(
        (40, 40), Image.Resampling.BILINEAR
    )
    assert np.array_equal(large.permute(1, 2, 0), enlarged)


def test_nearest_neighbour_resizing_keeps_the_pixels_at_the_cells_centres(settings, tmp_path):
    large = pictures("x", 4, pixels=36, seed=2)
    ood = {"source": write_folders(tmp_path / "large", large), "resampling": "nearest"}
    small = loaded(settings, ood=ood).ood["large"].permute(0, 2, 3, 1)
    assert np.array_equal(small, large["x"][:, 1::3, 1::3])
    results = train_networks(tmp_path / "out", settings, ood=ood, epochs=1)
    assert "large (4, resized by nearest neighbour)" in results.table("markdown")


def test_grey_images_and_opposite_backgrounds(settings, tmp_path):
    strokes = {
        name: x[..., 0] * (np.arange(12)[:, None] > 3).astype(np.uint8)
        for name, x in pictures("abcd", 16).items()
    }
    ink = write_folders(tmp_path / "ink", {"d": 255 - strokes.pop("d")})
    settings |= {"id": write_splits(tmp_path / "chalk", strokes), "epochs": 1}
    plain, inverted = (
        loaded(settings, ood={"source": ink, "invert": False}),
        loaded(settings, ood={"source": ink, "invert": True}),
    )
    assert plain.train.shape[1] == 1 and torch.equal(plain.ood["ink"], 255 - inverted.ood["ink"])
    assert not inverted.record.cautions
    upside_down = loaded(settings, test={"source": settings["id"], "invert": True})
    assert "the test set has the opposite background" in upside_down.record.cautions[0]
    coloured = loaded(settings, pretrained=True).ood["ood"]
    assert torch.equal(coloured, loaded(settings).ood["ood"].expand(-1, 3, -1, -1))
    with pytest.raises(InputError, match=r"opposite background.*invert: true"):
        loaded(settings, ood=ink)
    results = train_networks(tmp_path / "out", settings, ood={"source": ink, "invert": False})
    assert "ink has the opposite background" in results.table("markdown")


def test_inverting_some_images_excuses_no_others_background(settings, tmp_path):
    inked = pictures("abcd", 16)
    for images in inked.values():
        images[:, 0] = 255
    ink = write_splits(tmp_path / "ink", inked)
    settings["id"] = {"source": ink, "classes": "a,b", "invert": True}
    plain = {"source": ink, "classes": "c", "name": "plain"}
    inverted = {"source": ink, "classes": "c", "invert": True}
    for ood in [plain], [plain, inverted | {"classes": "d"}]:
        with pytest.raises(InputError, match="plain has the opposite background"):
            loaded(settings, ood=ood)
    both = loaded(settings, ood=[plain, inverted])
    assert both.record.cautions == ["plain has the opposite background"]


def test_noise_is_in_units_of_the_pixel_range(settings):
    data = loaded(settings, noise=3, pixel_range=(-1, 1))
    clean = data.network_input(data.train, is_noisy=False)
    torch.testing.assert_close(clean, data.train / 127.5 - 1)
    torch.manual_seed(0)
    assert float((data.network_input(data.train) - clean).std()) == pytest.approx(3, rel=0.02)


def test_an_ood_set_without_the_noise(settings, tmp_path):
    same = np.zeros((5, 12, 12, 3), np.uint8), np.zeros(5, int)
    ood = [{"source": same, "name": "noisy"}, {"source": same, "name": "clean", "noisy": False}]
    results = train_networks(tmp_path / "out", settings, ood=ood, noise=1, epochs=1)
    noisy, clean = np.load(next(tmp_path.rglob("scores.npz")))["certainty.alpha0"][-10:].reshape(
        2, 5
    )
    assert np.ptp(noisy) > 100 * np.ptp(clean)
    assert "except to clean" in results.table("markdown")


def test_equal_ood_size(settings):
    whole, cut = loaded(settings).ood["ood"], loaded(settings, equal_ood_size=True).ood["ood"]
    rows = (cut[:, None] == whole).flatten(2).all(2).nonzero()[:, 1]
    assert len(set(rows.tolist())) == 12 and rows.min() < 10 <= rows.max()


def test_ood_training_data_are_never_ood_test_data(settings, tmp_path):
    numbered = write_splits(tmp_path / "numbered", pictures("01", 16, seed=2))
    renamed = write_folders(tmp_path / "renamed", pictures("pq", 10, pixels=40, seed=1))
    same_names = write_folders(tmp_path / "names", pictures("xz", seed=3))
    flat = write_folders(tmp_path / "flat", pictures(["train", "test"], seed=5))
    many = write_folders(tmp_path / "many", pictures(["other"], 20, seed=6))
    shutil.copy(settings["ood"] / "x" / "0.png", many / "other" / "copy.png")
    settings |= {"methods": "kl-pn"}
    for ood, outliers in [
        (settings["ood"], settings["ood"]),
        (settings["ood"], renamed),
        (settings["ood"], same_names),
        (settings["ood"], settings["id"]),
        (settings["ood"], many),
        (flat, flat),
        (numbered, numbered),
        (numbered / "test", numbered / "train"),
    ]:
        with pytest.raises(InputError, match="OOD training data must be"):
            loaded(settings, ood=ood, outliers=outliers)
    data = loaded(settings, ood=f"{numbered}@0", outliers=f"{numbered}@1")
    assert data.record.outliers.rows == 12


def test_a_few_test_images_among_the_training_images_are_left_out(settings, tmp_path):
    shutil.copy(settings["id"] / "train/bee/0.png", settings["id"] / "test/bee/copy.png")
    Image.open(settings["id"] / "train/ant/0.png").save(settings["ood"] / "x" / "copy.bmp")
    data = loaded(settings)
    assert (len(data.test), len(data.ood["ood"])) == (12, 20)
    table = train_networks(tmp_path / "out", settings, epochs=1).table("markdown")
    assert "without 1 image(s) that are training examples" in table


def test_groups_stay_on_one_side_of_every_split(settings):
    root = settings["id"]
    for label, name in enumerate(CLASSES):
        for n in range(12):
            (root / "train" / name / f"{n}.png").rename(
                root / "train" / name / f"patient{label + n // 3}_scan{n:02}.png"
            )
    (root / "test/ant/0.png").rename(root / "test/ant/patient5_later.png")
    data, patients = loaded(settings), (np.arange(3)[:, None] + np.arange(12) // 3).ravel()
    assert len(data.test) == 11
    for seed in range(20):
        fitted, held = data.split(0.2, seed)
        assert set(patients[fitted]).isdisjoint(patients[held])
        assert len(set(data.train_labels[held].tolist())) == 3
        assert len(set(data.train_labels[fitted].tolist())) == 3
    for n, path in enumerate(sorted((root / "test").rglob("*.png"))):
        path.rename(path.with_name(f"patient1_again{n}.png"))
    with pytest.raises(InputError, match="12 of the 12 test examples share a group"):
        loaded(settings)


def test_an_ood_folder_without_a_test_split_is_read_whole(settings, tmp_path):
    for seed, split in enumerate(["train", "val"], 1):
        write_folders(tmp_path / "other" / split, pictures("xy", seed=seed))
    assert len(loaded(settings, ood=tmp_path / "other").ood["other"]) == 20


def test_features_of_two_backbones_are_refused(cli, settings, tmp_path):
    backbone, files = f"{helpers.__file__}:tiny_network", {}
    for name, source, size in [
        ("id", settings["id"] / "train", 12),
        ("test", settings["id"] / "test", 12),
        ("ood", settings["ood"], 12),
        ("other", settings["ood"], 16),
    ]:
        files[name] = tmp_path / f"{name}.npz"
        flags = {"backbone": backbone, "image_size": size, "saw_test_classes": "yes"}
        assert cli("extract", source, **flags, out=files[name]).status == 0
    other, settings = files.pop("other"), settings | files | {"network": "mlp", "epochs": 1}
    with pytest.raises(InputError, match="different weights or image sizes"):
        loaded(settings, ood=other)
    assert "backbone saw the test classes" in train_networks(tmp_path / "out", settings).table(
        "markdown"
    )


def test_mistakes_in_the_data(settings, features, tmp_path):
    train, lone = (
        settings["id"] / "train",
        write_folders(tmp_path / "lone", pictures(CLASSES, 1, seed=4)),
    )
    write_folders(tmp_path / "half" / "train", pictures(CLASSES))
    for change, words in [
        ({"id": train}, "36 of the 36 test examples are training examples.*--test"),
        ({"id": tmp_path / "half"}, "no test split.*--test"),
        ({"id": f"{settings['id']}@ant"}, "one class"),
        ({"id": lone, "test": train}, "'ant' needs two examples"),
        ({"test": settings["ood"]}, "x, y, which the training data lack"),
        ({"ood": settings["id"]}, "share the class"),
        ({"ood": write_folders(settings["id"] / "val", pictures(CLASSES, seed=7))}, "share the"),
        ({"ood": shutil.copytree(train, tmp_path / "copy")}, "share the class"),
        ({"ood": features["ood"]}, "holds features, but the training data are images"),
        ({"ood": tmp_path / "gone"}, "gone does not exist"),
        ({"ood": "held-out"}, "List classes"),
        ({"id": "mnist", "data_root": tmp_path}, "could not find or download MNIST.*--data-root"),
    ]:
        with pytest.raises(InputError, match=words):
            train_networks(tmp_path / "out", settings, **change)
        assert not (tmp_path / "out").exists()


def test_mnist_through_torchvision(shared):
    from torchvision.datasets import MNIST

    root = shared / "data" / "torchvision"
    data = loaded(
        {"id": "mnist@3,5", "ood": "kmnist@o", "data_root": root}, network="mlp", methods="edl"
    )
    for images, labels, is_train in (
        (data.train, data.train_labels, True),
        (data.test, data.test_labels, False),
    ):
        theirs = MNIST(root, is_train)
        assert torch.equal(images[labels == 1, 0], theirs.data[theirs.targets == 5])


@pytest.mark.parametrize(("network", "pretrained"), [("vgg16", False), ("resnet18.a1_in1k", True)])
def test_large_networks_train_from_end_to_end(network, pretrained, settings, tmp_path):
    changes = {"network": network, "pretrained": pretrained, "image_size": 32, "epochs": 1}
    results = train_networks(tmp_path / "out", settings | changes, learning_rate=1e-5)
    assert ("from pretrained weights" in results.table("markdown")) == pretrained
    if pretrained:
        ours = torch.load(next(tmp_path.rglob("checkpoint.pt")))["best_weights"]
        theirs = timm.create_model(network, pretrained=True).conv1.weight
        assert 0 < (ours["body.1.conv1.weight"] - theirs).abs().max() < 1e-4
