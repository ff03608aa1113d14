"""Classes with few or no examples, on a tiny random vision-language model."""

import shutil

import numpy as np
import open_clip
import pandas as pd
import pytest
import torch
from helpers import pictures, write_folders
from PIL import Image
from tiny_clip import tiny_clip

import fewshot_uq
from fewshot_uq import FewShotClassifier, InputError, load_classifier

CLASSES = ["honey_bee", "ant", "cat"]
PROMPT = "a {}, from afar"
IMAGES = pictures(CLASSES, size=4, pixels=32)
QUERIES = np.concatenate(list(IMAGES.values()))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(tiny_clip(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="module")
def expected(model):
    """Zero-shot probabilities of ant, cat and honey bee, by open_clip alone."""
    name = f"local-dir:{model}"
    towers, _, prepare = open_clip.create_model_and_transforms(name)
    tokens = open_clip.get_tokenizer(name)([PROMPT.format(x) for x in ("ant", "cat", "honey bee")])
    images = torch.stack([prepare(Image.fromarray(x)) for x in QUERIES])
    with torch.no_grad():
        return towers.eval().get_logits(images, tokens)[0].softmax(1).numpy()


def test_names_alone_from_the_command_line_and_saved(cli, model, expected, tmp_path):
    query = write_folders(tmp_path / "query", {"all": QUERIES})
    naming = {"classes": ",".join(CLASSES), "prompt": PROMPT, "backbone": model}
    assert cli("predict", **naming, head="zero-shot", save=tmp_path / "kept").status == 0
    assert cli("predict", load=tmp_path / "kept", query=query, out=tmp_path / "p.csv").status == 0
    found = pd.read_csv(tmp_path / "p.csv")[["p_ant", "p_cat", "p_honey_bee"]]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    loaded = load_classifier(tmp_path / "kept")
    np.testing.assert_allclose(loaded.fit().predict_proba(QUERIES), expected, atol=1e-4)


def test_a_list_of_words_follows_the_classes_own_order(model, expected):
    settings = {"backbone": model, "prompt": PROMPT, "class_names": ["cat", "honey bee", "ant"]}
    listed = FewShotClassifier("zero-shot", classes=[5, 9, 1], **settings).fit()
    np.testing.assert_allclose(listed.predict_proba(QUERIES), expected, atol=1e-4)
    shown = FewShotClassifier("zero-shot", **settings).fit(QUERIES[:3], ["10", "2", "9"])
    assert list(shown.classes_) == ["10", "2", "9"]
    np.testing.assert_allclose(shown.predict_proba(QUERIES), expected, atol=1e-4)


@pytest.mark.parametrize("head", ["gda(alpha=100)", "tip-adapter(alpha=1000, beta=500)"])
def test_a_class_may_lack_examples(model, head, tmp_path):
    labels = np.repeat(CLASSES[:2], 4)
    classifier = FewShotClassifier(head, backbone=model, classes=CLASSES).fit(QUERIES[:8], labels)
    assert list(classifier.classes_) == sorted(CLASSES)
    assert list(classifier.predict(QUERIES[:8])) == list(labels)
    classifier.save(tmp_path)
    found = load_classifier(tmp_path).predict_proba(QUERIES)
    np.testing.assert_array_equal(found, classifier.predict_proba(QUERIES))


def test_a_features_files_text_needs_no_model(model, expected, tmp_path):
    shutil.copytree(model, copy := tmp_path / "model")
    source = {"source": IMAGES, "classes": "all"}
    fewshot_uq.extract(source, backbone=str(copy), prompt=PROMPT, out=tmp_path / "f.npz")
    features, _ = fewshot_uq.extract({"all": QUERIES}, backbone={"model": model, "open_clip": True})
    shutil.rmtree(copy)
    FewShotClassifier("zero-shot").fit(tmp_path / "f.npz").save(tmp_path / "kept")
    found = load_classifier(tmp_path / "kept").predict_proba(features)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"head": "density"}, "reads no class names"),
        ({"head": "edl(text_prior=1)"}, "an example of every class"),
        ({"classes": ["ant", "cat"]}, "'honey_bee' has examples"),
        ({"threshold": "auto"}, "two examples a class"),
        ({"steps": "temperature"}, "Give their values"),
        ({"prompt": "a photo"}, "where the class's name goes"),
    ],
)
def test_mistakes(model, settings, words):
    settings = {"head": "gda", "backbone": model, "classes": CLASSES} | settings
    with pytest.raises(InputError, match=words):
        FewShotClassifier(**settings).fit(QUERIES[:8], np.repeat(CLASSES[:2], 4))


def test_a_head_that_adapts_the_backbone_is_refused():
    class Adapting(fewshot_uq.Head):
        needs_images = True

        def fit(self, task):
            raise AssertionError

    with pytest.raises(InputError, match="adapts the backbone"):
        FewShotClassifier(Adapting).fit(QUERIES, np.repeat(CLASSES, 4))
