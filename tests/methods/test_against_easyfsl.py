"""The Euclidean nearest mean, and SimpleShot's centring."""

import numpy as np
import pytest
import torch
from easyfsl.methods import PrototypicalNetworks, SimpleShot
from helpers import blobs, pictures, write_folders
from tasks import LABELS, QUERY, SUPPORT, close, head, predict

import fewshot_uq
from fewshot_uq import Task

MEAN = torch.tensor(blobs(7, width=48)[0]).double().mean(0)
CENTRED = {"feature_centering": MEAN, "feature_normalization": 2}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("protonet(scale=1)", PrototypicalNetworks()),
        ("protonet(transform=base-center-unit, scale=1)", PrototypicalNetworks(**CENTRED)),
        ("prototype(transform=base-center-unit,scale=1)", SimpleShot(**CENTRED)),
        ("prototype(transform=base-center,scale=1)", SimpleShot(feature_centering=MEAN)),
    ],
)
def test_probabilities_are_easyfsls(ours, theirs):
    found = head(ours).fit_transformed(Task(SUPPORT, LABELS, 3, base_mean=MEAN))(QUERY)
    for episode, probabilities in enumerate(found.probabilities):
        theirs.process_support_set(SUPPORT[episode], LABELS)
        close(probabilities, theirs(QUERY[episode]).softmax(1), 1e-9)


def test_squared_distances_and_an_offset_in_float32():
    distances = torch.cdist(QUERY, SUPPORT.unflatten(1, (3, 3)).mean(2))
    close(
        predict("protonet(squared=true,scale=0.1)").probabilities,
        (-0.1 * distances**2).softmax(-1),
        1e-9,
    )
    close(
        predict("protonet", lambda x: (x + 1000).float()).uncertainty["min_distance"],
        distances.amin(-1),
        1e-3,
    )


def test_a_run_subtracts_the_base_mean_from_everything(features):
    base, settings = blobs(5)[0] + 3, features | {"precision": "float64"}
    moved = {
        key: (np.load(features[key])["features"] - base.mean(0), np.load(features[key])["labels"])
        for key in ("id", "ood")
    }
    found = fewshot_uq.run(
        **settings, base=(base, blobs(5)[1]), heads="protonet(transform=base-center-unit)"
    )
    expected = fewshot_uq.run(**settings | moved, heads="protonet(transform=unit)")
    np.testing.assert_allclose(*(x.to_dataframe()["mean"] for x in (found, expected)), atol=1e-3)

    rows, labels = blobs()
    classifier = fewshot_uq.FewShotClassifier("protonet(transform=base-center-unit)")
    plain = fewshot_uq.FewShotClassifier("protonet(transform=unit)").fit(
        rows[::9] - base.mean(0), labels[::9]
    )
    classifier.fit(rows[::9], labels[::9], base=base)
    np.testing.assert_allclose(
        classifier.predict_proba(rows), plain.predict_proba(rows - base.mean(0)), atol=1e-5
    )
    with pytest.raises(fewshot_uq.InputError, match="pass base"):
        classifier.fit(rows, labels)


def test_the_base_is_that_split_by_default_and_never_test_data(cli, images, tmp_path):
    root, out = tmp_path / "split", tmp_path / "out"
    settings = images | {"heads": "protonet(transform=base-center)"}
    write_folders(root / "test", pictures(["ant", "bee"], seed=3))
    write_folders(root / "train", pictures(["cow"], seed=4))
    cli("run", **settings, out=out).refused("no 'base' split", "--base")
    cli("run", **settings, base=images["id"], out=out).refused("share the class")
    assert fewshot_uq.run(**settings | {"id": root}, out=out).provenance["data"]["base"][
        "classes"
    ] == ["cow"]
    other = write_folders(tmp_path / "other", pictures(["pig"], seed=5))
    cli("run", **settings | {"id": root}, base=other, out=out).refused(
        "different experiment", "base"
    )
