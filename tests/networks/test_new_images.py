"""A trained network on other images: shifted test sets, and `load_network`."""

import numpy as np
import pytest
from helpers import pictures, train_networks, write_folders
from PIL import Image
from scipy.stats import entropy
from sklearn.metrics import roc_auc_score

import fewshot_uq
from fewshot_uq import InputError
from fewshot_uq.config.networks import NetworkConfig
from fewshot_uq.networks.sources import load_data


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root, images = tmp_path_factory.mktemp("images"), pictures(["ant", "bee", "cat", "dog"])
    parts = {"id": slice(4), "test": slice(4, None)}
    settings = {
        key: write_folders(root / key, {k: images[k][part] for k in ("ant", "bee", "cat")})
        for key, part in parts.items()
    }
    settings |= {"ood": write_folders(root / "ood", {"dog": images["dog"]}), "network": "mlp"}
    settings |= {"methods": "iedl,postnet", "epochs": 3, "seeds": 2, "image_size": 8}
    settings |= {"pixel_range": (-1, 1), "steps": "temperature(value=2)"}
    train_networks(root / "out", settings, shift="contrast:1,5")
    return root / "out", settings


@pytest.mark.parametrize("method", ["iedl", "postnet"])
def test_a_loaded_network_gives_the_scores_that_were_tested(method, trained):
    out, settings = trained
    network = fewshot_uq.load_network(out, method, seed=1)
    frame, stored = (
        network.predict_uncertainty(settings["test"]),
        np.load(next(out.glob(f"networks/*/{method}*/seed-1/scores.npz"))),
    )
    for key in filter(lambda key: "certainty." in key, stored):
        assert list(frame[key.partition(".")[2]]) == pytest.approx(stored[key][: len(frame)], 1e-4)
    assert list(frame["class"]) == list(network.classes_[stored["predicted"][: len(frame)]])
    images = [Image.open(settings["test"] / name) for name in frame.index]
    assert list(network.predict(images)) == list(frame["class"])


def test_metrics_under_a_corruption_are_those_of_the_corrupted_images(trained):
    out, settings = trained
    network, paths = fewshot_uq.load_network(out, "I-EDL"), sorted(settings["test"].rglob("*.png"))
    pixels = [np.asarray(Image.open(path)) for path in paths]
    faint = [np.rint(0.05 * x + 0.95 * x.mean((0, 1))).astype(np.uint8) for x in pixels]
    clean, shifted = map(network.predict_uncertainty, (pixels, faint))
    expected = {
        ("accuracy", ""): np.mean(shifted["class"] == [path.parent.name for path in paths]),
        ("mean_entropy", ""): entropy(network.predict_proba(faint), base=3, axis=1).mean(),
        ("shift_auroc", "alpha0"): roc_auc_score(
            np.arange(2 * len(paths)) < len(paths), [*clean.alpha0, *shifted.alpha0]
        ),
    }
    found = fewshot_uq.load_network_results(out).per_seed(methods="iedl")
    found = found.query("seed == 0 and shift == 'contrast:5'").set_index(["metric", "score"]).value
    assert [found[key] / 100 for key in expected] == pytest.approx(list(expected.values()))


def test_a_report_has_a_table_and_a_figure_of_the_shifts(trained):
    results = fewshot_uq.load_network_results(trained[0])
    assert results.table("markdown").count("Contrast 5") and "Contrast" not in results.table(
        shift="none"
    )
    assert "Contrast 1" not in results.table("latex", shift="contrast:5", metrics="shift_auroc")
    entropies = results.figures(figure="shift")["shift-contrast"].axes[2].lines[0].get_ydata()
    assert list(entropies) == list(
        results.to_dataframe(methods="iedl", metrics="mean_entropy")["mean"]
    )


def test_grey_images_get_noise_at_its_full_strength():
    def flat(level, count):
        return np.full((count, 32, 32), level, np.uint8), np.arange(count) % 2

    sets = {"id": flat(9, 4), "test": flat(128, 2), "ood": flat(200, 2)}
    config = NetworkConfig.load(
        None, sets | {"network": "mlp", "methods": "edl", "shift": "gaussian-noise:2"}
    )
    inputs, _ = load_data(config, False)[0].shifted["gaussian-noise:2"]
    assert inputs.float().std().item() == pytest.approx(0.12 * 255, rel=0.07)


def test_another_source_is_a_shift_and_needs_no_new_training(settings, tmp_path):
    before = train_networks(tmp_path / "a", settings).to_dataframe(metrics="accuracy")["mean"][0]
    weights = next(tmp_path.rglob("checkpoint.pt"))
    written, test = weights.stat().st_mtime_ns, np.load(settings["test"])
    shift = {"source": (test["features"][::-1], test["labels"][::-1]), "name": "reversed"}
    frame = train_networks(tmp_path / "a", settings, shift=[shift]).to_dataframe(metrics="accuracy")
    assert dict(zip(frame["shift"], frame["mean"], strict=True)) == {"": before, "reversed": before}
    assert weights.stat().st_mtime_ns == written
    with pytest.raises(InputError, match="are training examples"):
        train_networks(tmp_path / "b", settings, shift=settings["id"])


def test_mistakes(trained):
    out, _ = trained
    for arguments, message in [({}, "which method"), ({"method": "iedl", "seed": 5}, "no seed")]:
        with pytest.raises(InputError, match=message):
            fewshot_uq.load_network(out, **arguments)
    with pytest.raises(InputError, match="trained on images"):
        fewshot_uq.load_network(out, "iedl").predict(np.zeros((2, 192)))
