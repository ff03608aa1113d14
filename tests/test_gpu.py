"""On a CUDA GPU only. Elsewhere, methods/test_contract.py runs the same torch code on the CPU."""

import json

import numpy as np
import pytest
import torch
from helpers import FEATURE_HEADS, NETWORK_METHODS, blobs, pictures, train_networks
from losses import plain_iedl
from parity import assert_parity

import fewshot_uq

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def test_parity_in_all_12_cells(shared):
    assert_parity(shared, 12, device="cuda")


def test_the_cuda_engine_fits_built_in_and_own_losses(features):
    settings = features | {"heads": ["iedl", plain_iedl], "episodes": 505, "protocol": "paper"}
    cpu, gpu = (fewshot_uq.run(**settings, device=d) for d in ("cpu", "cuda"))
    assert [cell["engines"] for cell in gpu.provenance["cells"]] == [["cuda"]] * 2
    np.testing.assert_allclose(
        *(x.to_dataframe().query("headline")["mean"] for x in (cpu, gpu)), atol=0.6
    )


def test_converged_figures_do_not_depend_on_the_device(features):
    settings = features | {"heads": FEATURE_HEADS, "episodes": 500}
    settings |= {"outliers": blobs(9), "base": blobs(10), "calibration": blobs(11)}
    cpu, gpu = (fewshot_uq.run(**settings, protocol="converged", device=d) for d in ("cpu", "auto"))
    assert gpu.provenance["experiment"]["device"] == "cuda"
    np.testing.assert_allclose(
        *(x.to_dataframe().query("headline")["mean"] for x in (cpu, gpu)), atol=0.1
    )


def test_mixed_precision_features_are_close_to_the_cpus():
    images, labels = np.concatenate(list(pictures("ab", 4, 64).values())), [0] * 4 + [1] * 4
    cpu, gpu = (
        fewshot_uq.FewShotClassifier(device=d).fit(images, labels).support_ for d in ("cpu", "cuda")
    )
    assert np.linalg.norm(cpu - gpu) < 0.02 * np.linalg.norm(cpu)


@pytest.mark.parametrize("method", NETWORK_METHODS)
def test_whole_networks_train_and_resume_across_devices(method, tmp_path):
    images = np.stack(list(pictures("abc", 60, 16).values()))
    settings = {
        key: (np.concatenate(part), np.repeat(range(len(part)), part.shape[1]))
        for key, part in {"id": images[:2, :40], "test": images[:2, 40:], "ood": images[2:]}.items()
    }
    settings |= {"network": "convnet", "methods": method, "outliers": "factor-analysis"}
    settings |= {"augment": "flip,crop,rotate", "noise": 0.01, "batch_size": 8}
    for epochs, device in (1, "cuda"), (2, "cpu"), (20, "cuda"):
        results = train_networks(tmp_path, settings, epochs=epochs, device=device)
    assert results.to_dataframe(metrics="accuracy")["mean"][0] > 90


@pytest.mark.parametrize(
    "changes", [{"rotation": True}, {"objective": "episodic", "ways": 4, "queries": 5}]
)
def test_pretraining_in_mixed_precision_resumes_across_devices(changes, tmp_path):
    settings = {
        "id": pictures("abcd", 40, 16),
        "val": pictures("xyz", 20, 16, seed=1),
        "network": "conv4",
    }
    settings |= changes | {"optimizer": "adam", "decay_at": 9, "out": tmp_path}
    for epochs, device in (1, "cuda"), (2, "cpu"), (4, "cuda"):
        fewshot_uq.pretrain(**settings, epochs=epochs, device=device)
    history = json.loads((tmp_path / "backbone.json").read_text())["history"]
    assert history[-1]["loss"] < history[0]["loss"]
