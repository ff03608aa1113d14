"""Published families' checkpoints.

`families.jsonl` has, for each, the names and shapes that its repository's model saves, and the
outline of the features that this model gave behind that repository's test transform, with the
weights and the image of `support/families.py`. WRN and EASY were built narrow.
"""

import json
from pathlib import Path

import families
import numpy as np
import pytest
import torch
from extracting import extracted

from fewshot_uq import InputError
from fewshot_uq.backbones.families import FAMILIES

LINES = Path(__file__).with_name("families.jsonl").read_text().splitlines()
SAVED = {(x["family"], x["network"]): x for x in map(json.loads, LINES)}
IMAGE = ([families.image()], [0])


def saved(path, family, network, wrapper=None, more=None):
    about = SAVED[family, network]
    state = {name: families.weight(name, shape) for name, shape in about["shapes"].items()}
    wrapper = about["wrapper"] if wrapper is None else wrapper
    state |= more or {}
    torch.save({wrapper: state, "epoch": 3} if wrapper else state, path / "best.pth")
    return {"model": network, "size": None, "data": IMAGE, "checkpoint": path / "best.pth"}


def assert_gives(pool, *key):
    (features,), expected = pool.items, SAVED[key]
    assert len(features) == expected["width"]
    np.testing.assert_allclose(
        families.outline(features), expected["outline"], 1e-4, 1e-4 * expected["size"]
    )


@pytest.mark.parametrize(
    "key", [(family.name, family.network) for family in FAMILIES], ids="-".join
)
def test_each_family_gives_its_own_codes_features(key, tmp_path, caplog):
    caplog.set_level("INFO", "fewshot_uq")
    assert_gives(extracted(**saved(tmp_path, *key)), *key)
    assert f"taken as {key[0]}'s {key[1]}" in caplog.text


def test_families_with_the_same_tensors_go_by_their_wrapper_or_their_name(tmp_path):
    settings = saved(tmp_path, "protonet", "conv4")
    guessed = extracted(**settings)
    named = extracted(**settings, family="FEAT")
    assert (guessed.items.shape, named.items.shape) == ((1, 1600), (1, 64))
    assert guessed.origin.fingerprint != named.origin.fingerprint

    settings = saved(tmp_path, "protonet", "conv4", wrapper="my_own")
    with pytest.raises(InputError, match=r"Whose is.*--family"):
        extracted(**settings)
    assert_gives(extracted(**settings, family="protonet"), "protonet", "conv4")


def test_mistakes(tmp_path):
    settings = saved(tmp_path, "closer-look", "conv4")
    for change, words in [
        ({"model": "resnet12"}, "It holds a conv4"),
        ({"family": "feat"}, "tensors of closer-look, not those of feat"),
        ({"family": "closerlook"}, "'closer-look'"),
        ({"checkpoint": None}, "without weights.*pretrain"),
        ({"model": "resnet18", "family": "rfs"}, "--family is for conv4"),
    ]:
        with pytest.raises(InputError, match=words):
            extracted(**settings | change)
    conv6 = {"feature.trunk.4.C.weight": torch.zeros(64, 64, 3, 3)}
    with pytest.raises(InputError, match="layers that the model lacks"):
        extracted(**saved(tmp_path, "closer-look", "conv4", more=conv6))


@pytest.mark.parametrize("head", ["slf_attn.w_qs.weight", "fc.weight", "relation_module.0.weight"])
def test_a_few_shot_head_is_left_out_but_not_a_tuned_layer(tmp_path, head):
    settings = saved(tmp_path, "feat", "conv4", more={head: torch.ones(64, 64)})
    assert_gives(extracted(**settings), "feat", "conv4")
    for tuned in "encoder.0.0.mtl_weight", "film.0.gamma":
        with pytest.raises(InputError, match=tuned.partition(".")[2]):
            extracted(**saved(tmp_path, "feat", "conv4", more={tuned: torch.ones(64, 3)}))


def test_batch_norm_that_was_trained_without_keeping_statistics_is_refused(tmp_path):
    initial = {"mean": torch.zeros(64), "var": torch.ones(64)}
    more = {f"encoder.{i}.1.running_{key}": x for i in range(4) for key, x in initial.items()}
    with pytest.raises(InputError, match="no running statistics"):
        extracted(**saved(tmp_path, "protonet", "conv4", more=more))


def test_from_the_command_line_with_the_crop_turned_off(cli, images, tmp_path):
    path = saved(tmp_path, "protonet", "conv4")["checkpoint"]
    flags = {"backbone": "conv4", "checkpoint": path, "family": "feat", "image_size": 16}
    for name, crop in {"a": {}, "b": {"crop": "none"}}.items():
        assert (
            cli("extract", images["id"], **flags | crop, out=tmp_path / f"{name}.npz").status == 0
        )
    first, second = (np.load(tmp_path / f"{name}.npz") for name in "ab")
    assert "feat, crop none" in str(second["fewshot_uq"])
    assert not np.allclose(first["features"], second["features"])
