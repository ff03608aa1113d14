import pandas as pd
import pytest

import fewshot_uq
from fewshot_uq.config.fewshot import Config
from fewshot_uq.runtime.files import read_text


def test_options_in_a_config_and_on_the_command_line_agree(cli, features, tmp_path):
    (tmp_path / "c.yaml").write_text(
        "heads:\n  - iedl\n  - head: iedl\n    lambda1: 0.02\n    transform: unit\n"
    )
    cli("run", tmp_path / "c.yaml", **features, out=tmp_path / "a")
    cli("run", **features, heads="iedl,iedl(transform=unit,lambda1=0.02)", out=tmp_path / "b")
    first, second = (pd.read_csv(tmp_path / name / "summary.csv") for name in "ab")
    pd.testing.assert_frame_equal(first, second)
    assert first.query("metric == 'nll'")["mean"].nunique() == 2


CONFIG = "id: données@010,no\nood: cub\nways: [5, 10]\nheads:\n  - edl\nimage_size: 84\n"


@pytest.mark.parametrize(
    "content",
    [
        CONFIG.encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        CONFIG.encode("cp1252"),
        CONFIG.replace("\n", "\r\n").encode(),
        CONFIG.replace("  -", "\t-").encode(),
        CONFIG.replace("image_size", "Image-Size").replace("[5, 10]", "5, 10").encode(),
        f"# My run\n\n{CONFIG}seed:\n".encode(),
        CONFIG.replace("données@010,no", "{source: données, classes: [010, no]}").encode(),
    ],
)
def test_a_config_as_editors_save_it(tmp_path, content):
    (tmp_path / "run.yaml").write_bytes(content)
    expected = {
        "id": "données@010,no",
        "ood": "cub",
        "ways": [5, 10],
        "heads": "edl",
        "image_size": 84,
    }
    assert Config.load(tmp_path / "run.yaml", {}) == Config.load(None, expected)


def test_the_resolved_config_repeats_the_run_from_anywhere(images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = fewshot_uq.run(
        **images | {"id": "id@ant,bee", "ood": "ood"}, heads="iedl(lambda1=0.05)", out="first"
    )
    monkeypatch.chdir(tmp_path / "id")
    assert (
        fewshot_uq.run(tmp_path / "first" / "config.yaml")
        .to_dataframe()
        .equals(first.to_dataframe())
    )


def test_flags_override_a_config_whose_paths_are_its_own(cli, features, tmp_path):
    (tmp_path / "mine.npz").write_bytes(features["id"].read_bytes())
    (tmp_path / "c.yaml").write_text("id: mine.npz\nood: held-out\nways: 2\nshots: 1\nepisodes: 10")
    assert "4-way 1-shot" in cli("run", tmp_path / "c.yaml", ways=4, out=tmp_path / "out").out


def test_a_name_stays_a_name_beside_a_folder_of_that_name(tmp_path):
    for name in ("iedl", "density", "resnet18", "model", "lists"):
        (tmp_path / name).mkdir()
    for name in ("mine.py", "model/config.json", "lists/a.txt"):
        (tmp_path / name).touch()
    (tmp_path / "c.yaml").write_text(
        "id: csv:lists/a.txt@x\nood: held-out\nbackbone: [resnet18, model]\n"
        "heads: [iedl, {head: density}, mine.py:loss]"
    )
    config = Config.load(tmp_path / "c.yaml", {})
    assert [spec.head for spec in config.heads] == ["iedl", "density", f"{tmp_path}/mine.py:loss"]
    assert [spec.model for spec in config.backbone] == ["resnet18", f"{tmp_path}/model"]
    assert (config.id.form, config.id.source) == ("csv", f"{tmp_path}/lists/a.txt")


def test_short_text_in_utf_8_is_not_taken_for_another_encoding(tmp_path):
    (tmp_path / "short.csv").write_text(
        text := "f1,label\n\N{MINUS SIGN}1.5,a\n\N{MINUS SIGN}2,b\n"
    )
    assert read_text(tmp_path / "short.csv") == text
