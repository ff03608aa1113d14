import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from helpers import FEATURE_HEADS, blobs, pictures, tiny_network, write_folders
from torch import nn

import fewshot_uq
from fewshot_uq import FewShotClassifier, InputError, load_classifier

SAMPLE = Path(__file__).parents[1] / "formats" / "3" / "classifier"
ROWS, LABELS = blobs(classes=3, size=20)
SUPPORT = ROWS[::4], LABELS[::4]
LOSS = "mine = lambda a, y, gain=1.0: gain * (a.sum(1, True) / a.gather(1, y[:, None])).log()\n"


def assert_same_answers(first, second, X):
    expected = first.predict_uncertainty(X)
    pd.testing.assert_frame_equal(second.predict_uncertainty(X), expected, check_exact=True)
    np.testing.assert_array_equal(second.predict(X), first.predict(X))


def edit(folder, change):
    record = json.loads((folder / "classifier.json").read_text())
    change(record)
    (folder / "classifier.json").write_text(json.dumps(record))


@pytest.fixture
def saved(tmp_path):
    FewShotClassifier(threshold="auto").fit(*SUPPORT).save(tmp_path / "saved")
    return tmp_path / "saved"


def sample_backbone():
    """Its weights are exact on every machine."""
    layer = nn.Conv2d(3, 8, 2, bias=False)
    layer.weight.data = (torch.arange(96) ** 2 % 17 - 8).view(8, 3, 2, 2) / 16
    return nn.Sequential(layer, nn.ReLU())


def sample_queries():
    """Dark images of 16 bits and twice the support set's size, and a blank one."""
    rows, columns = np.indices((24, 24)) // 2
    stripes = [(rows + columns * n) % (n + 2) * 150 // (n + 1) + 45 for n in range(5)]
    return [x.astype(np.uint16) for x in (*stripes, np.full((24, 24), 100))]


def test_the_stored_sample_gives_the_answers_that_it_gave():
    classifier = load_classifier(SAMPLE, backbone=sample_backbone())
    expected = pd.read_csv(SAMPLE.with_suffix(".csv"), keep_default_na=False)
    found = classifier.predict_uncertainty(sample_queries())
    pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("head", [*FEATURE_HEADS, "protonet(transform=base-center-unit)"])
def test_every_head_answers_as_before(head, tmp_path):
    others = {"base": blobs(1), "calibration": blobs(2), "outliers": blobs(3)[0][::20]}
    classifier = FewShotClassifier(head, threshold=0.5).fit(*SUPPORT, **others)
    classifier.save(tmp_path)
    assert_same_answers(classifier, load_classifier(tmp_path), ROWS[::7])


@pytest.mark.parametrize(
    ("classes", "none_label"),
    [
        (["1", "=é", "true"], None),
        ([-1, 5, 2**60], np.int64(0)),
        ([1.0, 2.0, 3.0], np.nan),
        ([True, False, True], "neither"),
    ],
)
def test_labels_steps_and_column_names_are_kept(classes, none_label, tmp_path):
    frame = pd.DataFrame(ROWS).add_prefix("x")
    steps = "temperature(value=1.7),conformal(threshold=0.123456789012)"
    classifier = FewShotClassifier(threshold="auto", none_label=none_label, steps=steps)
    classifier.fit(frame[::4], np.array(classes)[LABELS[::4]], outliers=frame[1::9] ** 2)
    classifier.save(tmp_path)
    loaded = load_classifier(tmp_path)
    assert_same_answers(classifier, loaded, frame)
    assert (loaded.classes_.dtype, loaded.steps_) == (classifier.classes_.dtype, classifier.steps_)
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(frame.iloc[:, ::-1])
    assert loaded.fit(*SUPPORT).threshold_ == classifier.fit(*SUPPORT).threshold_


def test_another_process_answers_alike_without_the_support_images(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(timm.create_model("test_resnet").state_dict(), "weights.pth")
    support = write_folders(tmp_path / "support", pictures(["ant", "bee"], pixels=16))
    query = write_folders(tmp_path / "query", pictures(["ant", "bee", "cat"], pixels=40))
    model = {"backbone": "test_resnet", "checkpoint": "weights.pth", "image_size": 32}
    fitting = {"support": support, "threshold": "auto", "save": "kept"}
    assert cli("predict", **fitting, **model, query=query, out="first.csv").status == 0
    shutil.rmtree(support)
    command = ["predict", "--load", tmp_path / "kept", "--query", query, "--out", "../second.csv"]
    (tmp_path / "elsewhere").mkdir()
    subprocess.run([sys.executable, "-m", "fewshot_uq", *command], cwd="elsewhere", check=True)
    pd.testing.assert_frame_equal(pd.read_csv("second.csv"), pd.read_csv("first.csv"), rtol=1e-5)

    loading = {"load": "kept", "query": query, "out": "third.csv"}
    Path("weights.pth").rename("moved.pth")
    cli("predict", **loading).refused("weights.pth", "--checkpoint")
    torch.save(timm.create_model("test_resnet").state_dict(), "weights.pth")
    cli("predict", **loading).refused("other weights")
    assert cli("predict", **loading, backbone="test_resnet", checkpoint="moved.pth").status == 0
    assert Path("third.csv").read_text() == Path("first.csv").read_text()


def test_dark_queries_get_the_support_sets_bit_depth(cli, images, tmp_path):
    rng = np.random.default_rng(0)
    deep = rng.integers(0, 60_000, (2, 3, 12, 12), np.uint16)
    support = write_folders(tmp_path / "support", {"a": deep[0], "b": deep[1] // 2})
    dark = deep[0] // 100
    query = write_folders(tmp_path / "query", {"dark": dark})
    model = {"backbone": images["backbone"]}
    cli("predict", support=support, **model, save=tmp_path / "kept")
    cli("predict", load=tmp_path / "kept", query=query, **model, out=tmp_path / "p.csv")
    in_8_bits = list(np.rint(dark / 257).astype(np.uint8))
    expected = FewShotClassifier(**model).fit(support).score_samples(in_8_bits)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "p.csv").score, expected, 1e-6)


def test_code_runs_only_when_the_caller_names_it(images, tmp_path):
    ran = tmp_path / "ran"
    code = f"open({str(ran)!r}, 'w').close()\nfrom helpers import tiny_network\n{LOSS}"
    (file := tmp_path / "mine.py").write_text(code)
    own = {"head": f"{file}:mine", "backbone": f"{file}:tiny_network"}
    classifier = FewShotClassifier(f"{file}:mine(gain=3)", backbone=own["backbone"])
    classifier.fit(images["id"]).save(folder := tmp_path / "kept")
    FewShotClassifier(backbone=own["backbone"]).fit(images["id"]).save(tmp_path / "built-in")
    file.write_text(f"{code}# not yet imported")
    ran.unlink()
    for kept, flag in (folder, "--head"), (tmp_path / "built-in", "--backbone"):
        with pytest.raises(InputError, match=f"mine.py.*{flag}"):
            load_classifier(kept)
    assert not ran.exists()
    assert_same_answers(classifier, load_classifier(folder, **own), images["ood"])
    assert ran.exists()

    with pytest.raises(InputError, match="other weights"):
        load_classifier(folder, head=own["head"], backbone=tiny_network())
    file.write_text(code.replace(".log()", ".sqrt()"))
    with pytest.raises(InputError, match="does not compute"):
        load_classifier(folder, **own)


def test_a_folder_cannot_name_code_as_a_loss(saved, tmp_path):
    (file := tmp_path / "mine.py").write_text(LOSS)
    head = {"head": "finetune", "options": {"loss": f"{file}:mine"}}
    edit(saved, lambda record: record.update(head=head))
    with pytest.raises(InputError, match="No classifier has the head finetune"):
        load_classifier(saved)


def test_a_random_head_given_as_a_class(tmp_path):
    class Jittery(fewshot_uq.Head):
        confidence_score = ood_score = "max_prob"

        def fit(self, task):
            means = task.class_means(task.support + torch.randn_like(task.support))
            return lambda x: fewshot_uq.Prediction.from_probabilities((x @ means.mT).softmax(-1))

    classifier = FewShotClassifier(Jittery).fit(*SUPPORT)
    classifier.save(tmp_path)
    with pytest.raises(InputError, match="Jittery"):
        load_classifier(tmp_path)
    assert_same_answers(classifier, load_classifier(tmp_path, head=Jittery), ROWS)


def test_features_of_another_backbone_are_refused(cli, images, tmp_path):
    for name, size in ("same", 12), ("other", 16):
        out = tmp_path / f"{name}.npz"
        fewshot_uq.extract(images["id"], backbone=images["backbone"], image_size=size, out=out)
    same, other, out = tmp_path / "same.npz", tmp_path / "other.npz", tmp_path / "p.csv"
    cli("predict", support=same, query=other, out=out).refused("different weights")
    cli("predict", support=same, save=tmp_path / "kept")
    loading = {"load": tmp_path / "kept", "out": out}
    cli("predict", **loading, query=other).refused("different weights")
    cli("predict", **loading, query=images["id"]).refused("fitted on features")
    cli("predict", **loading, query=same, backbone="conv4").refused("takes no backbone")
    assert cli("predict", **loading, query=same).status == 0


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda x: (x / "classifier.json").unlink(), "has no classifier.json"),
        (lambda x: (x / "classifier.json").write_text('{"format_v'), "damaged"),
        (lambda x: (x / "tensors.safetensors").unlink(), "missing or changed"),
        (lambda x: (x / "tensors.safetensors").write_bytes(b"0" * 99), "missing or changed"),
        (lambda x: edit(x, lambda record: record.update(format_version=2)), "newer"),
        (lambda x: edit(x, lambda record: record["classes"].pop()), "damaged"),
        (lambda x: edit(x, lambda record: record.pop("threshold")), "damaged"),
        (lambda x: edit(x, lambda record: record.update(steps=["temperature"])), "damaged"),
    ],
)
def test_a_damaged_or_newer_folder(saved, damage, words):
    damage(saved)
    with pytest.raises(InputError, match=words):
        load_classifier(saved)


def test_nothing_is_overwritten_and_no_flag_is_ignored(cli, saved, images, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Mine.")
    before = {path: path.read_bytes() for path in (notes, *saved.iterdir())}
    for taken in saved, tmp_path, notes:
        with pytest.raises(InputError, match="exists"):
            FewShotClassifier().fit(*SUPPORT).save(taken)
    support, new = {"support": images["id"]}, tmp_path / "new"
    asking = {"query": images["ood"], "out": new}
    cli("predict", **support, save=saved).refused("exists")
    cli("predict", **support, save=images["id"] / "kept").refused("which this command reads")
    cli("predict", **support, **asking, save=new).refused("Choose an --out outside")
    cli("predict", load=saved, query=images["ood"], out=saved / "p.csv").refused("command reads")
    cli("predict", load=saved, **asking, threshold=1).refused("--threshold")
    cli("predict", load=saved, **asking, **support).refused("--support", "--load")
    cli("predict", **support).refused("--query with --out")
    cli("predict", **support, query=images["ood"], save=new).refused("--query with --out")
    assert {path: path.read_bytes() for path in (notes, *saved.iterdir())} == before
    assert not new.exists()
