"""What a run does where nothing is named, and what it never does to a user's files."""

import numpy as np
import pytest
from helpers import blobs, snapshot

import fewshot_uq
from fewshot_uq.config.fewshot import Config


def protocol_of(results):
    return results.provenance["experiment"]["protocol"]


def test_edl_does_not_collapse_on_uncentred_features():
    rows, labels = blobs(size=40, width=200, spread=2)
    results = fewshot_uq.run(
        id=(rows + 10, labels), heads="edl,prototype", ways=5, shots=20, episodes=20
    )
    edl, prototype = results.to_dataframe(metrics="accuracy")["mean"]
    assert protocol_of(results) == "converged"
    assert edl > prototype - 8


@pytest.mark.parametrize("name", ["paper", "published"])
def test_the_papers_configs_name_their_protocol(name):
    assert Config.load(name, {}).protocol == "paper"


def test_a_folder_keeps_its_protocol_unless_another_is_named(features, tmp_path):
    fewshot_uq.run(**features, protocol="paper", out=tmp_path)
    assert protocol_of(fewshot_uq.run(**features | {"episodes": 30}, out=tmp_path)) == "paper"
    assert protocol_of(fewshot_uq.run(tmp_path / "config.yaml")) == "paper"
    with pytest.raises(fewshot_uq.InputError, match='protocol is "paper" there'):
        fewshot_uq.run(**features, protocol="converged", out=tmp_path)


@pytest.mark.parametrize("head", ["protonet", "protonet(transform=center-unit)", "oslo"])
@pytest.mark.parametrize("shots", [1, 5])
def test_a_default_scale_is_sound_and_moves_no_answer(head, shots):
    rows, labels = blobs(classes=20, width=64, spread=2)
    heads = [{"head": head, "name": "auto"}, {"head": head, "name": "one", "scale": 1}]
    setting = {"ood": "held-out", "ways": 5, "shots": shots, "episodes": 60, "heads": heads}
    means = [
        fewshot_uq.run(id=(rows * factor, labels), **setting)
        .to_dataframe(metrics="accuracy,ood_aupr,pooled_ece")
        .query("headline or metric == 'pooled_ece'")
        .pivot_table("mean", "metric", "head")
        for factor in (1, 0.01)
    ]
    assert means[0].auto.pooled_ece < 12
    assert list(means[1].auto) == pytest.approx(list(means[0].auto), abs=0.05)
    assert means[0].auto.drop("pooled_ece").equals(means[0].one.drop("pooled_ece"))


@pytest.mark.parametrize(("sign", "words"), [(-1, "no mistake"), (1, "than chance")])
def test_a_temperature_without_a_best_value_is_refused(features, sign, words):
    class Distance(fewshot_uq.Head):
        confidence_score = ood_score = "max_prob"

        def fit(self, task):
            means = task.one_hot.T @ task.support / 2
            return lambda x: fewshot_uq.Prediction.from_probabilities(
                (sign * (x[:, :, None] - means[:, None]).norm(dim=-1)).softmax(-1)
            )

    easy = {"calibration": blobs(7, spread=0.05), "calibration_episodes": 20}
    with pytest.raises(fewshot_uq.InputError, match=f"Distance at 3-way 2-shot.*{words}"):
        fewshot_uq.run(**features, **easy, heads=Distance, steps="temperature")


def test_a_penalty_that_the_protocol_would_ignore_is_refused(features, refuses):
    refuses(features | {"heads": "edl(penalty=0.1)", "protocol": "paper"}, "has no penalty")


@pytest.mark.parametrize(
    "twice",
    [
        ["--id", "a.npz", "--id", "b.npz"],
        ["--ways", "2", "--ways", "3"],
        ["--protocol", "paper", "--protocol", "converged"],
        ["--skip-corrupt", "--no-skip-corrupt"],
        ["--out", "elsewhere"],
    ],
)
def test_a_flag_that_is_given_twice_is_refused(cli, tmp_path, twice):
    cli("run", "demo", *twice, out=tmp_path / "out").refused(twice[0])


def test_no_command_writes_into_its_input(cli, images, tmp_path):
    (link := tmp_path / "link").symlink_to(images["id"])
    before = snapshot(images["id"])
    for out in (images["id"], images["id"] / "ant" / "results", link / "results"):
        cli("run", **images, out=out).refused("which this command reads")
    cli("tune", **images, heads="prototype", out=link / "c.yaml").refused("this command reads")
    sources = {"support": images["ood"], "query": images["id"], "backbone": images["backbone"]}
    cli("predict", **sources, out=link / "answers.csv").refused("which this command reads")
    assert snapshot(images["id"]) == before


def test_tuning_keeps_a_users_own_list_of_trials(cli, features, tmp_path):
    (tmp_path / "c.trials").mkdir()
    (tmp_path / "c.trials" / "trials.csv").write_text("mine")
    cli("tune", **features, heads="prototype", out=tmp_path / "c.yaml").refused("trials.csv exists")


def test_features_of_sharper_ood_images_are_refused(images, tmp_path):
    sharp = np.random.default_rng(0).integers(0, 256, (20, 48, 48, 3), np.uint8), np.arange(20) % 2
    backbone = {"backbone": images.pop("backbone"), "image_size": 32}
    inside = fewshot_uq.extract(images["id"], **backbone)
    with pytest.raises(fewshot_uq.InputError, match="--match"):
        fewshot_uq.run(**images | {"id": inside, "ood": fewshot_uq.extract(sharp, **backbone)})
    matched = fewshot_uq.extract(sharp, match=images["id"], **backbone)
    fewshot_uq.run(**images | {"id": inside, "ood": matched}, out=tmp_path / "out")


def test_a_report_replaces_only_a_report(cli, features, tmp_path):
    cli("run", **features, out=tmp_path / "run")
    for _ in range(2):
        assert cli("report", tmp_path / "run", out=tmp_path / "table.tex").status == 0
    (tmp_path / "paper.tex").write_text("My paper.")
    cli("report", tmp_path / "run", out=tmp_path / "paper.tex").refused("not a report of ours")
    assert (tmp_path / "paper.tex").read_text() == "My paper."
