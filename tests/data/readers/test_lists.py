"""A list's columns are known by their values, whatever they are called and however it is saved."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from forms import assert_holds, offered, opened, write
from helpers import encoded, pictures, write_folders
from hypothesis import given
from hypothesis import strategies as st

import fewshot_uq
from fewshot_uq import InputError

CLASSES = pictures(["010", "Boeing 737", "Boeing 747", "NA"], 4, pixels=8)
LABELS = [name for name in CLASSES for _ in range(4)]
STEMS = [f"img_{n:03}" for n in range(16)]
FILES = [f"{stem}.png" for stem in STEMS]


def scatter(folder, names=FILES):
    for name, image in zip(names, np.concatenate(list(CLASSES.values())), strict=True):
        write(folder / name, encoded(image))


def save(frame, path, delimiter=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".csv":
        frame.to_csv(path, sep=delimiter, index=False)
    elif path.suffix == ".txt":
        frame.to_csv(path, sep=delimiter, index=False, header=False)
    elif path.suffix == ".parquet":
        frame.to_parquet(path)
    elif path.suffix == ".mat":
        scipy.io.savemat(path, {name: frame[name].to_numpy(object) for name in frame})
    elif path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        path.write_text(json.dumps(frame.to_dict("list" if delimiter == "," else "records")))
    return path


def listing(tmp_path, **columns):
    scatter(tmp_path / "photos")
    return save(pd.DataFrame({"photo": FILES} | columns), tmp_path / "list.csv")


@given(
    ending=st.sampled_from([".csv", ".txt", ".json", ".jsonl", ".parquet", ".mat"]),
    delimiter=st.sampled_from(",;\t|"),
    names=st.lists(
        st.from_regex("[b-dj-n]{3,7}", fullmatch=True), min_size=5, max_size=5, unique=True
    ),
    columns=st.permutations(range(5)),
    rows=st.permutations(range(16)),
    folder=st.sampled_from([".", "images", "2750", "raw/jpg"]),
    list_folder=st.sampled_from([".", "lists"]),
    parts=st.sampled_from([[""], ["part_1/", "part_2/"]]),
    written=st.sampled_from(["{stem}", "{stem}.png", "D:\\old\\{stem}.PNG", "{part}{stem}.png"]),
)
def test_order_names_separators_and_nesting_change_nothing(
    tmp_path_factory, ending, delimiter, names, columns, rows, folder, list_folder, parts, written
):
    root, parts = tmp_path_factory.mktemp("list") / "set", parts * 16
    scatter(root / folder, [part + file for part, file in zip(parts, FILES, strict=False)])
    images = [written.format(stem=x, part=part) for x, part in zip(STEMS, parts, strict=False)]
    cells = [images, LABELS, range(100, 116), np.linspace(0.1, 0.9, 16), ["checked"] * 16]
    frame = pd.DataFrame(dict(zip(names, cells, strict=True))).iloc[rows, columns]
    path = save(frame, root / list_folder / f"about{ending}", delimiter)
    if "\\" not in written:  # whose one folder would be the class, had it not been found
        assert_holds(opened(root), CLASSES)
    assert_holds(opened(path), CLASSES)


@given(order=st.permutations(range(6)), on=st.sampled_from([(0, 1), (False, True), (0.0, 1.0)]))
def test_one_hot_columns_are_the_label(tmp_path_factory, order, on):
    root = tmp_path_factory.mktemp("hot")
    scatter(root)
    block = {name: [on[label == name] for label in LABELS] for name in CLASSES}
    frame = pd.DataFrame({"filename": FILES, "blurred": [0, 1] * 8} | block).iloc[:, order]
    path = save(frame, root / "_classes.csv")
    assert_holds(opened(next(x for x in offered(path) if "one-hot" in x)), CLASSES)
    assert_holds(opened(save(frame.drop(columns="blurred"), path)), CLASSES)


@pytest.mark.parametrize("ending", ["", ".png"])
@pytest.mark.parametrize("box", ["", " 0 12 40 63"])
def test_a_class_keeps_the_spaces_and_numbers_in_its_name(tmp_path, ending, box):
    names = {"010": "DC-9-30", "NA": "Falcon 900"}
    scatter(tmp_path / "images")
    lines = [f"{x}{ending} {names.get(y, y)}{box}" for x, y in zip(STEMS, LABELS, strict=True)]
    write(tmp_path / "list.txt", "\n".join(lines))
    expected = sorted((names.get(name, name), images) for name, images in CLASSES.items())
    assert_holds(opened(tmp_path / "list.txt"), dict(expected))


@pytest.mark.parametrize(
    "line", ["{n} {file} c{label}", "c{label} {file}", "{file} c{label} 0.{n}"]
)
def test_columns_that_spaces_part(tmp_path, line):
    scatter(tmp_path / "images")
    lines = [line.format(n=n + 10, file=file, label=n // 4) for n, file in enumerate(FILES)]
    write(tmp_path / "list.txt", "\n".join(lines))
    expected = {f"c{n}": images for n, images in enumerate(CLASSES.values())}
    assert_holds(opened(tmp_path / "list.txt"), expected)


def test_a_number_that_may_or_may_not_belong_to_the_name(tmp_path):
    scatter(tmp_path)
    lines = [f"{file} {['Model', 'Type'][n // 8]} {n // 4 % 2}" for n, file in enumerate(FILES)]
    write(tmp_path / "list.txt", "\n".join(lines))
    assert [len(opened(x).classes) for x in offered(tmp_path / "list.txt")] == [2, 4]


@pytest.mark.parametrize(
    "content",
    [
        dict(zip(FILES, LABELS, strict=True)),
        {file: {"kind": label} for file, label in zip(FILES, LABELS, strict=True)},
        {name: STEMS[4 * n : 4 * n + 4] for n, name in enumerate(CLASSES)},
        {"labels": [*map(list, zip(FILES, LABELS, strict=True))]},
        {"files": FILES, "targets": [n // 4 + 1 for n in range(16)], "classes": [*CLASSES]},
        {
            "info": {"year": 2020},
            "images": [{"id": 15 - n, "file_name": file} for n, file in enumerate(FILES)],
            "annotations": [
                {"id": n, "image_id": 15 - n, "category_id": n // 4} for n in range(16)
            ],
            "categories": [{"id": n, "name": name} for n, name in enumerate(CLASSES)],
        },
    ],
)
def test_the_shapes_of_json(tmp_path, content):
    scatter(tmp_path / "photos")
    write(tmp_path / "about.json", json.dumps(content))
    assert_holds(opened(tmp_path), CLASSES)


def test_labels_alone_belong_to_numbered_images(tmp_path):
    scatter(tmp_path / "jpg")
    scipy.io.savemat(tmp_path / "imagelabels.mat", {"labels": np.arange(16) // 4 + 1})
    assert_holds(opened(tmp_path), dict(zip("1234", CLASSES.values(), strict=True)))
    (tmp_path / "jpg" / FILES[3]).rename(tmp_path / "jpg" / "img_099.png")
    with pytest.raises(InputError, match=r"imagelabels\.mat"):
        opened(tmp_path)


def test_two_readings_are_refused_with_what_to_type(tmp_path):
    path = listing(tmp_path / "my set", dx=LABELS, **{"Sex (m/f)": ["m", "f"] * 8})
    with pytest.raises(InputError, match=r"dx \(.*Boeing.*; Sex \(m/f\) \([mf], [mf]\)"):
        opened(path)
    for source in (path, path.parent):
        by_dx, by_sex = offered(source)
        assert_holds(opened(by_dx), CLASSES)
        assert opened(by_sex).classes == ("f", "m")
    assert opened(f"csv:{path}@NA,010,label=DX").classes == ("010", "NA")
    with pytest.raises(InputError, match=r"no column 'kind' .* dx"):
        opened(f"{path}@label=kind")


@pytest.mark.parametrize("place", [{"x": [3, 4] * 8, "y": [5, 6] * 8}, {"y]": [0.143] * 16}])
def test_a_coordinate_called_y_is_no_label(tmp_path, place):
    assert_holds(opened(listing(tmp_path, **{"Finding Labels": LABELS}, **place)), CLASSES)


def test_rows_with_several_labels_are_no_class_of_their_own(tmp_path):
    pool = opened(listing(tmp_path, findings=["Mass", "Nodule", "Mass|Nodule", "Mass"] * 4))
    assert (pool.classes, pool.class_sizes.tolist()) == (("Mass", "Nodule"), [8, 4])
    assert "without 4 rows with several labels" in pool.form


def test_a_one_hot_row_without_a_class_is_found(tmp_path):
    block = {name: [int(label == name) for label in LABELS[:-1]] + [0] for name in CLASSES}
    with pytest.raises(InputError, match="line 17: the class is missing"):
        opened(listing(tmp_path, **block))


def test_patients_are_classes_only_by_choice(tmp_path):
    by_patient, _ = offered(listing(tmp_path, patient=LABELS))
    assert_holds(opened(by_patient), CLASSES)


def test_two_columns_of_images(tmp_path):
    scatter(tmp_path / "photos", [f"after_{file}" for file in reversed(FILES)])
    path = listing(tmp_path, label=LABELS, later=[f"after_{file}" for file in FILES])
    path.write_text(path.read_text().replace("photo,", "earlier,"))
    earlier, _ = offered(path)
    assert_holds(opened(earlier), CLASSES)


def test_a_name_in_two_folders_goes_by_the_split_or_is_refused(tmp_path):
    scatter(tmp_path / "test_images")
    scatter(tmp_path / "train_images", FILES[::-1])
    frame = pd.DataFrame({"id": STEMS, "kind": LABELS})
    assert_holds(opened(save(frame, tmp_path / "test.csv")), CLASSES)
    with pytest.raises(InputError, match=r"could be .*test_images.* or .*train_images"):
        opened(save(frame, tmp_path / "all.csv"))
    assert_holds(opened(tmp_path / "all.csv", tmp_path / "test_images"), CLASSES)


@pytest.mark.parametrize(
    "column",
    [
        {"subset": ["Training"] * 8 + ["test"] * 8},
        {"is_train": [1] * 8 + [0] * 8},
        {"test": [False] * 8 + [True] * 8},
    ],
)
@pytest.mark.parametrize("label", ["label", "kind"])
def test_a_split_column_is_no_label(tmp_path, label, column):
    path = listing(tmp_path, **{label: LABELS}, **column)
    assert opened(path).classes == ("Boeing 747", "NA")
    assert opened(f"{path}@train").classes == ("010", "Boeing 737")
    assert_holds(opened(f"{path}@split=none"), CLASSES)


def test_a_list_of_filename_and_label_is_split_by_image_only_on_request(tmp_path):
    scatter(tmp_path)
    frame = pd.DataFrame({"filename": FILES, "label": LABELS, "split": ["train", "test"] * 8})
    assert_holds(opened(path := save(frame, tmp_path / "list.csv")), CLASSES)
    assert "split=" not in opened(path).form
    assert_holds(opened(f"{path}@test"), {name: x[1::2] for name, x in CLASSES.items()})


def test_columns_are_chosen_on_the_command_line_and_in_a_config(cli, images, tmp_path):
    path = listing(tmp_path / "set", dx=LABELS, sex=["m", "f"] * 8)
    outcome = cli("run", **images | {"id": f"{path}@label=dx"}, out=tmp_path / "out")
    assert outcome.status == 0, outcome.err
    stored = json.loads((tmp_path / "out" / "provenance.json").read_text())["data"]["id"]
    assert stored["form"] == "images in list.csv, image=photo, label=dx"
    assert f"{stored['form']}; all classes; 16 rows in 4 classes" in outcome.out
    again = cli("run", tmp_path / "out" / "config.yaml", out=tmp_path / "out")
    assert again.status == 0, again.err
    settings = {key: value for key, value in images.items() if key != "id"}
    for text in ("set/list.csv@label=sex", "{source: set/list.csv, columns: {label: sex}}"):
        write(tmp_path / "c.yaml", f"id: {text}")
        results = fewshot_uq.run(tmp_path / "c.yaml", **settings)
        assert results.provenance["data"]["id"]["classes"] == ["f", "m"]


def test_a_column_that_was_named_is_never_ignored(tmp_path):
    with pytest.raises(InputError, match="no column 'patient' for the group"):
        opened(f"{write_folders(tmp_path, CLASSES)}@group=patient")


NAMESAKES = ["crane", "heron", "crane", "truck"]
NUMBERS = [n // 4 for n in range(16)]
NAMED = [NAMESAKES[n] for n in NUMBERS]


def hugging_face(path):
    images = np.concatenate(list(CLASSES.values()))
    cells = [{"bytes": encoded(x), "path": name} for x, name in zip(images, FILES, strict=True)]
    about = json.dumps({"info": {"features": {"label": {"names": NAMESAKES}}}})
    pq.write_table(
        pa.table({"image": cells, "label": NUMBERS}, metadata={"huggingface": about}), path
    )


def arrays(classes):
    images = np.concatenate(list(CLASSES.values()))
    return lambda path: np.savez(path, images=images, labels=NUMBERS, classes=classes)


def text(content):
    return lambda path: write(path, json.dumps(content))


WITH_NAMESAKES = {
    "shard.parquet": hugging_face,
    "by-class.npz": arrays(NAMESAKES),
    "by-row.npz": arrays(NAMED),
    "closer.json": text({"label_names": NAMESAKES, "image_names": FILES, "image_labels": NUMBERS}),
    "coop.json": text({"test": [*zip(FILES, NUMBERS, NAMED, strict=True)]}),
    "list.csv": lambda path: save(
        pd.DataFrame({"f": FILES, "class_id": NUMBERS, "class": NAMED}), path
    ),
    "own.csv": lambda path: save(
        pd.DataFrame({"f": FILES, "bird_id": NUMBERS, "bird": NAMED}), path
    ),
    "list.txt": lambda path: save(pd.DataFrame({1: FILES, 2: NAMED, 3: NUMBERS}), path, "\t"),
}


@pytest.mark.parametrize("name", WITH_NAMESAKES)
def test_two_classes_with_one_name_stay_two(tmp_path, name):
    scatter(tmp_path)
    WITH_NAMESAKES[name](tmp_path / name)
    first, second, third, fourth = CLASSES.values()
    expected = {"crane (0)": first, "crane (2)": third, "heron": second, "truck": fourth}
    assert_holds(opened(tmp_path / name), expected)
