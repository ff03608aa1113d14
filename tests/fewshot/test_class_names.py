"""From classes' names to a table, with a tiny random model."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import open_clip
import pandas as pd
import pytest
import torch
from helpers import pictures, write_folders
from PIL import Image
from sklearn.metrics import log_loss, roc_auc_score
from tiny_clip import tiny_clip

import fewshot_uq
from fewshot_uq import InputError
from fewshot_uq.backbones.class_words import wording_of
from fewshot_uq.config.fewshot import Config

NAMES = ["001.Black_ant", "002.honey_bee", "003.cat"]
WORDS = ["Black ant", "honey bee", "cat"]
PROMPTS = ["a photo of a {}.", "a {}, from afar"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("clip")
    every = {name: x[:, :40] for name, x in pictures(NAMES, size=12, pixels=50).items()}
    parts = {"id": slice(6), "test": slice(6, None)}
    folders = {
        key: write_folders(root / key, {name: x[part] for name, x in every.items()})
        for key, part in parts.items()
    }
    ood = write_folders(root / "ood", pictures(["x", "y", "z"], pixels=36, seed=1))
    return folders | {"ood": ood, "backbone": str(tiny_clip(root / "model"))}


@pytest.fixture(scope="module")
def oracle(data):
    """Cosines by open_clip alone, and the model's scale."""
    name = f"local-dir:{data['backbone']}"
    model, _, prepare = open_clip.create_model_and_transforms(name)
    text = open_clip.build_zero_shot_classifier(
        model.eval(), open_clip.get_tokenizer(name), WORDS, PROMPTS
    )

    @torch.no_grad()
    def cosines(folder):
        images = [prepare(Image.open(path)) for path in sorted(folder.glob("*/*.png"))]
        return (model.encode_image(torch.stack(images), normalize=True) @ text).double()

    return cosines(data["test"]), cosines(data["ood"]), model.logit_scale.exp().item()


def means(folder):
    table = pd.read_csv(folder / "summary.csv", keep_default_na=False)
    return table.set_index(["metric", "score"])


def test_zero_shot_is_open_clips_and_has_one_result(data, oracle, cli, tmp_path):
    flags = {"ways": "all", "shots": 0, "prompt": PROMPTS, "heads": "zero-shot"}
    outcome = cli("run", **data, **flags, out=tmp_path)
    assert outcome.status == 0, outcome.err
    inside, outside, scale = oracle
    found = means(tmp_path)
    nll = log_loss(np.arange(18) // 6, (scale * inside).softmax(1))
    assert found.loc["nll", ""]["mean"] == pytest.approx(100 * nll, abs=1e-2)
    mcm = torch.cat([inside, outside]).softmax(1).amax(1)
    auroc = roc_auc_score(np.arange(33) < 18, mcm)
    assert found.loc["ood_auroc", "mcm"]["mean"] == pytest.approx(100 * auroc)
    assert set(found["n_episodes"]) <= {0, 1}
    assert set(found["ci95"]) == {""}
    assert set(found["saw_test_classes"]) == {"unknown"}


def test_features_files_carry_the_text_so_that_no_model_is_needed(data, tmp_path, monkeypatch):
    (prompts := tmp_path / "prompts.txt").write_text("\r\n".join([*PROMPTS, ""]), "utf-8-sig")
    model = shutil.copytree(data["backbone"], tmp_path / "model")
    files = {key: tmp_path / f"{key}.npz" for key in ("id", "test")}
    for key, path in files.items():
        fewshot_uq.extract(data[key], backbone=model, prompt=prompts, out=path)
    settings = {"shots": [0, 2], "heads": "zero-shot,tip-adapter,gda"}
    direct = fewshot_uq.run(**data | {"ood": None}, prompt=PROMPTS, **settings)
    reworded = fewshot_uq.run(**files, backbone=model, prompt="an {}", **settings)

    shutil.rmtree(model)
    monkeypatch.setitem(sys.modules, "open_clip", None)
    stored = fewshot_uq.run(**files, **settings)
    direct, reworded, stored = (
        x.to_dataframe(metrics="nll")["mean"] for x in (direct, reworded, stored)
    )
    np.testing.assert_allclose(stored, direct, rtol=1e-5)
    assert not np.allclose(reworded, direct, rtol=1e-3)
    with pytest.raises(InputError, match="extracted with these --prompt"):
        fewshot_uq.run(**files, prompt="an {}", **settings)
    with pytest.raises(InputError, match="cannot be no"):
        fewshot_uq.run(**files, saw_test_classes="no", **settings)
    with pytest.raises(InputError, match="pip install open_clip_torch"):
        fewshot_uq.run(**data, **settings)


def test_text_is_cached_and_a_folder_keeps_its_prompt(data, cache, tmp_path, monkeypatch):
    settings = data | {"shots": 0, "heads": "zero-shot"}
    fewshot_uq.run(**settings, out=tmp_path / "out")
    with pytest.raises(InputError, match="prompts"):
        fewshot_uq.run(**settings, prompt="an {}", out=tmp_path / "out")
    monkeypatch.setattr(open_clip.CLIP, "encode_text", None)
    fewshot_uq.run(tmp_path / "out" / "config.yaml", out=tmp_path / "again")
    assert means(tmp_path / "again").equals(means(tmp_path / "out"))


def test_each_episode_gets_its_own_classes_text(data, oracle, tmp_path):
    """With every image a query, a 2-way episode's loss depends only on its pair of classes."""
    settings = {"id": data["test"], "backbone": data["backbone"], "prompt": PROMPTS}
    shape = {"ways": 2, "shots": 0, "queries": 6, "episodes": 20}
    fewshot_uq.run(**settings, **shape, heads="zero-shot", out=tmp_path)
    logits = (oracle[2] * oracle[0]).view(3, 6, 3)
    expected = [
        log_loss(np.arange(12) // 6, logits[pair][..., pair].flatten(0, 1).softmax(1))
        for pair in ([0, 1], [0, 2], [1, 2])
    ]
    with np.load(next(tmp_path.glob("metrics/*/*.npz"))) as piece:
        place = [column[0] for column in json.loads(str(piece["columns"]))].index("nll")
        distances = abs(piece["values"][:, place, None] - expected)
    assert distances.min(1).max() < 1e-4
    assert set(distances.argmin(1)) == {0, 1, 2}


def test_steps_use_the_calibration_classes_own_names(data, tmp_path):
    settings = {"backbone": data["backbone"], "calibration": data["ood"], "heads": "zero-shot"}
    settings |= {"ways": 2, "shots": 0, "queries": 3, "episodes": 10, "calibration_episodes": 20}
    steps = []
    for n, source in enumerate([data["id"], f"{data['id']}@2,3"]):
        fewshot_uq.run(id=source, **settings, steps="conformal", out=tmp_path / str(n))
        steps.append(json.loads((tmp_path / str(n) / "provenance.json").read_text())["cells"][0])
    assert "threshold" in steps[0]["steps"][0]
    assert steps[0]["steps"] == steps[1]["steps"]


def test_zero_shots_with_groups_imbalance_and_held_out_classes(data, tmp_path):
    every = pictures(list("abcd"), size=12, pixels=8)
    folder = write_folders(tmp_path / "id", {x: np.concatenate([y, y]) for x, y in every.items()})
    shape = {"ways": 2, "shots": 0, "queries": 4, "episodes": 10, "query_balance": 2}
    results = fewshot_uq.run(
        id=folder, ood="held-out", backbone=data["backbone"], heads="zero-shot", **shape
    )
    assert results.to_dataframe()["mean"].notna().all()


@pytest.mark.parametrize(
    ("classes", "words"),
    [
        (NAMES, WORDS),
        (["n01440764", "n02099601", "n00007846"], ["tench", "Golden Retriever", "person"]),
        (["n02085620-Chihuahua", "n02085782-Japanese_spaniel"], ["Chihuahua", "Japanese spaniel"]),
        (["10_euro", "20_euro"], ["10 euro", "20 euro"]),
        (["1_ant", "2_bee"], ["ant", "bee"]),
        (["2012 Audi", "2012 BMW", "07_van", "8.bus"], ["2012 Audi", "2012 BMW", "van", "bus"]),
        (["3_d_printer", "oven"], ["3 d printer", "oven"]),
    ],
)
def test_names_become_words(classes, words):
    assert list(wording_of(classes, None, None).words.values()) == words


@pytest.mark.parametrize(
    "content",
    [
        "sea lion\ncat, wild\n",
        'class,name\r\n1,"cat, wild"\r\n0,sea lion\r\n7,other\r\n',
        "0;sea_lion;checked\n1;cat, wild;checked",
        "0 sea lion\n1\tcat, wild",
        '{"00": "sea lion", "1": "cat, wild"}',
        '["sea lion", "cat, wild"]',
    ],
)
def test_a_file_names_numbered_classes(content, tmp_path):
    (tmp_path / "names").write_text(content, "utf-8-sig")
    words = wording_of(["0", "1"], None, tmp_path / "names").words
    assert words == {"0": "sea lion", "1": "cat, wild"}


@pytest.mark.parametrize(
    ("classes", "names"),
    [
        (["0", "1"], None),
        (["class_1", "cat"], None),
        (["0", "1"], {"0": "cat"}),
        (["a"], {"b": "c"}),
    ],
)
def test_classes_without_words_are_refused(classes, names):
    with pytest.raises(InputError, match="--class-names FILE"):
        wording_of(classes, None, names)


def test_a_file_of_words_alone_is_not_matched_with_names_by_order(tmp_path):
    (tmp_path / "names").write_text("dog\ncat")
    with pytest.raises(InputError, match="cannot be matched"):
        wording_of(["cat", "dog"], None, tmp_path / "names")


def test_a_config_reads_prompts_and_names_beside_it(tmp_path):
    (tmp_path / "p.txt").write_text("one {}\ntwo, {}\n")
    (tmp_path / "c.yaml").write_text("id: a\nprompt: [p.txt, 'a, {}']\nclass_names: n.csv")
    config = Config.load(tmp_path / "c.yaml", {})
    assert config.prompt == ("one {}", "two, {}", "a, {}")
    assert config.class_names == tmp_path / "n.csv"
    with pytest.raises(InputError, match="is not a file, nor has it"):
        Config.load(None, {"id": "a", "prompt": "a photo"})


def test_a_checkpoint_replaces_both_towers(data, tmp_path):
    settings = data | {"ood": None, "shots": 0, "heads": "zero-shot"}
    checkpoint = Path(data["backbone"], "open_clip_model.safetensors")
    other = {"model": tiny_clip(tmp_path, seed=1), "checkpoint": checkpoint}
    runs = fewshot_uq.run(**settings), fewshot_uq.run(**settings | {"backbone": other})
    ours, theirs = (x.to_dataframe(metrics="nll")["mean"][0] for x in runs)
    assert ours == theirs


def test_a_model_without_weights_or_text_is_refused(data, images, tmp_path):
    with pytest.raises(InputError, match="open_clip"):
        fewshot_uq.run(**images, heads="zero-shot")
    (tiny_clip(tmp_path / "empty") / "open_clip_model.safetensors").unlink()
    with pytest.raises(InputError, match="could not load"):
        fewshot_uq.run(**data | {"backbone": tmp_path / "empty"}, shots=0, heads="zero-shot")


def test_the_stored_sample_of_a_features_file_with_text_opens():
    path = Path(__file__).parents[1] / "formats" / "3" / "text-features.npz"
    results = fewshot_uq.run(id=path, ways="all", shots=0, queries=3, episodes=2, heads="zero-shot")
    assert results.to_dataframe(metrics="accuracy")["mean"][0] == 100
