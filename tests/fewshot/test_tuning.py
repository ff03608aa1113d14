import numpy as np
import pandas as pd
import pytest
from helpers import blobs

import fewshot_uq
from fewshot_uq.config.fewshot import Config
from fewshot_uq.fewshot.trials import Validator
from fewshot_uq.methods.protonet import ProtoNet


@pytest.fixture
def splits(tmp_path):
    """Two data sets, each with a file for each split."""
    for number, name in enumerate(["id", "ood"]):
        (tmp_path / name).mkdir()
        for seed, split in enumerate(["test", "val", "base"], 3 * number):
            rows, labels = blobs(seed)
            np.savez(tmp_path / name / f"{split}.npz", features=rows, labels=labels)
    return {"id": tmp_path / "id", "ood": tmp_path / "ood", "ways": 3, "shots": 2, "episodes": 20}


def test_it_picks_the_best_on_validation_and_writes_a_config_for_the_test(cli, splits, tmp_path):
    scales, out = [1, 3, 10, 30, 100], tmp_path / "tuned.yaml"
    search = {
        "heads": "prototype(scale=1)",
        "search": f"scale={','.join(map(str, scales))}",
        "metrics": "nll",
    }
    assert cli("tune", **splits, **search, out=out).status == 0
    validation = splits | {key: f"{splits[key]}@val" for key in ("id", "ood")}
    direct = fewshot_uq.run(
        **validation, heads=[f"prototype(scale={s})" for s in scales]
    ).to_dataframe()
    best = scales[np.argmin(direct.query("metric == 'nll'")["mean"])]
    assert Config.load(out, {}).heads[0].options == {"scale": f"{best}.0"}
    assert Config.load(out, {}).episodes is None
    assert "test.npz" in fewshot_uq.run(out, episodes=10).provenance["data"]["id"]["split"]
    out.write_text(edited := out.read_text() + "# mine\n")
    cli("tune", **splits, **search, out=out).refused("exists")
    assert out.read_text() == edited


def test_test_data_have_no_say(cli, splits, tmp_path):
    settings = splits | {"heads": "iedl,rkl-pn(gamma=2)"}
    first = cli("tune", **settings, out=tmp_path / "a.yaml").out
    rows, labels = blobs(77)
    np.savez(splits["id"] / "test.npz", features=100 * rows, labels=labels)
    assert cli("tune", **settings, out=tmp_path / "b.yaml").out == first.replace("/a.", "/b.")
    assert "lambda1=" in first
    assert "rkl-pn(gamma=2): penalty=" in first
    assert first.count("gamma=") == first.count("(gamma=2)")
    assert "base.npz" in first


def test_validation_data_named_as_the_sources(cli, splits, tmp_path):
    named = splits | {
        "id": f"{splits['id']}@val",
        "ood": splits["ood"] / "val.npz",
        "heads": "softmax",
    }
    assert cli("tune", **named, out=tmp_path / "c.yaml").status == 0
    assert Config.load(tmp_path / "c.yaml", {"ood": "held-out"}).id.classes is None
    assert "ood:" not in (tmp_path / "c.yaml").read_text()


def test_mistakes(cli, splits, features, tmp_path):
    def refused(settings, *words):
        cli("tune", **{"heads": "iedl"} | settings, out=tmp_path / "c.yaml").refused(*words)
        assert not (tmp_path / "c.yaml").exists()

    refused(features, "no 'val' split", "--val-id")
    refused(splits | {"val_id": splits["id"] / "test.npz"}, "must not see test classes")
    refused(splits | {"search": "lambda=1,2"}, "'lambda1'")
    refused(splits | {"search": "lambda1=-1"}, "lambda1")
    refused(splits | {"metrics": "acuracy"}, "'accuracy'")
    refused(splits | {"heads": "edl", "protocol": "paper"}, "--protocol converged")
    rows, labels = blobs(50, 3)
    np.savez(
        tmp_path / "mini.npz",
        features=rows,
        labels=labels,
        classes=["n01930112", "n01981276", "n02099601"],
    )
    refused(splits | {"val_id": tmp_path / "mini.npz"}, "holds test classes")


def validation_nll(splits, **settings):
    validation = splits | {key: f"{splits[key]}@val" for key in ("id", "ood")} | settings
    return fewshot_uq.run(**validation).to_dataframe(metrics="nll")


def test_each_setting_gets_its_own_best_and_the_head_stays_one_row(cli, splits, tmp_path):
    settings = splits | {"shots": "1,8", "heads": "prototype(scale=2|4|6|9|13|20|30|45)"}
    outcome = cli("tune", **settings, metrics="nll", per_setting=True, out=tmp_path / "c.yaml")
    direct = validation_nll(settings)
    best = direct.loc[direct.groupby("n_shot")["mean"].idxmin()]
    assert best["head"].nunique() == 2
    assert all(f"{mean:.2f}" in outcome.out for mean in direct["mean"])
    trials = pd.read_csv(tmp_path / "c.trials" / "trials.csv")
    assert list(trials.nll) == pytest.approx(list(direct["mean"]))
    assert list(trials.query("chosen").nll) == pytest.approx(list(best["mean"]))

    tested = fewshot_uq.run(tmp_path / "c.yaml", episodes=20).to_dataframe(metrics="nll")
    assert set(tested["head"]) == {"prototype"}
    for n_shot, head, mean in zip(best.n_shot, best["head"], tested["mean"], strict=True):
        alone = fewshot_uq.run(**splits | {"shots": n_shot, "heads": head})
        assert alone.to_dataframe(metrics="nll")["mean"].item() == mean


@pytest.fixture
def fitted(monkeypatch):
    """The names of the candidates that are fitted. It interrupts once there are `most`."""

    class Names(list):
        most = 999

    def fit(self, heads, *place):
        if len(names) >= names.most:
            raise KeyboardInterrupt
        names.extend(name for name, _ in heads)
        return original(self, heads, *place)

    names, original = Names(), Validator._fit
    monkeypatch.setattr(Validator, "_fit", fit)
    return names


def test_an_interrupted_search_goes_on_and_repeats_nothing(cli, splits, fitted, tmp_path):
    settings = splits | {"heads": "density", "out": tmp_path / "broken.yaml"}
    fitted.most = 6
    assert cli("tune", **settings).status == 130
    fitted.most = 999
    assert "used again" in cli("tune", **settings).out
    count = len(fitted)
    assert cli("tune", **settings).status == 0
    assert len(fitted) == count
    cli("tune", **settings | {"out": tmp_path / "whole.yaml"})
    assert fitted[count:] == fitted[:count]
    for name in ("{}.yaml", "{}.trials/trials.csv"):
        assert len({(tmp_path / name.format(x)).read_text() for x in ("whole", "broken")}) == 1


@pytest.mark.parametrize("change", ["seed", "episodes", "data", "code"])
def test_a_stored_trial_serves_only_the_same_question(splits, fitted, tmp_path, change):
    code = (
        "def loss(alpha, labels, power=1.0):\n"
        "    return alpha.sum(1, True) ** power / alpha.gather(1, labels[:, None]) * {}"
    )
    (tmp_path / "mine.py").write_text(code.format(1))
    settings = splits | {"heads": f"{tmp_path}/mine.py:loss", "search": {"power": [0.5]}}
    fewshot_uq.tune(**settings, solver="torch", out=(out := tmp_path / "c.yaml"))
    out.unlink()
    if change == "data":
        np.savez(splits["id"] / "val.npz", features=blobs(40)[0], labels=blobs(40)[1])
    elif change == "code":
        (tmp_path / "mine.py").write_text(code.format(2))
    else:
        settings[change] = 10
    fewshot_uq.tune(**settings, solver="torch", out=out)
    assert len(fitted) == 4


def test_from_python_with_a_function_and_without_ood_data():
    def loss(alpha, labels, strength=0.0):
        return fewshot_uq.dirichlet.edl_loss(alpha, labels, kl_weight=strength)

    settings = {"id": blobs(spread=1.5), "ways": 3, "shots": 2, "episodes": 20}
    validation = {"val_id": blobs(1, spread=1.5), "search": {"strength": np.array([0.5, 50])}}
    tuning = fewshot_uq.tune(**settings, **validation, heads=loss, per_setting=True)
    chosen = tuning.trials.loc[tuning.trials.merit.idxmax()]
    assert chosen.chosen
    assert chosen.merit == pytest.approx((chosen.accuracy + chosen.conf_aupr) / 2)
    assert f"<b>{chosen.merit:.2f}</b>" in tuning._repr_html_()
    (facts,) = fewshot_uq.run(**settings, heads=tuning.heads).provenance["heads"].values()
    assert f"strength={facts['per_setting']['3w2s']['strength']}" == chosen.options


def test_code_that_only_some_candidates_run_is_checked_too(splits, fitted, tmp_path):
    def made_with(factor):
        return lambda alpha, labels, strength=0.0: fewshot_uq.dirichlet.edl_loss(
            alpha, labels, kl_weight=factor * strength
        )

    for factor in (1.0, 50.0):
        (tmp_path / "c.yaml").unlink(missing_ok=True)
        settings = {"heads": made_with(factor), "search": "strength=1", "solver": "torch"}
        fewshot_uq.tune(**splits, **settings, out=tmp_path / "c.yaml")
    assert ["strength=1" in name for name in fitted] == [False, True, True]


@pytest.mark.parametrize("per_setting", [True, False])
def test_heads_that_tuning_makes_alike_stay_two(cli, splits, tmp_path, per_setting):
    heads, search = "prototype(scale=1|2),prototype(scale=3)", ["scale=20", "scale=21"]
    flags = {"per_setting": True} if per_setting else {}
    cli(
        "tune",
        **splits,
        heads=heads,
        search=search,
        metrics="nll",
        **flags,
        out=tmp_path / "c.yaml",
    )
    trials = pd.read_csv(tmp_path / "c.trials" / "trials.csv")
    assert list(trials.options.str[6:].astype(float)) == [1, 2, 20, 21, 3, 20, 21]
    assert fewshot_uq.run(tmp_path / "c.yaml", episodes=10).to_dataframe()["head"].nunique() == 2


def test_a_head_given_as_an_object_keeps_its_options(splits):
    tuning = fewshot_uq.tune(**splits, heads=ProtoNet(squared=True), search={"scale": "0.1|9"})
    (facts,) = fewshot_uq.run(**splits, heads=tuning.heads).provenance["heads"].values()
    assert facts["options"]["squared"]


@pytest.mark.parametrize("is_stored", [False, True])
def test_two_plug_ins_of_one_name_get_trials_of_their_own(splits, tmp_path, is_stored):
    def made_with(factor):
        class Nearest(fewshot_uq.Head):
            confidence_score = ood_score = "max_prob"
            scale: float = 1.0

            def fit(self, task):
                means = factor * self.scale * task.class_means(task.support)
                return lambda x: fewshot_uq.Prediction.from_probabilities((x @ means.mT).softmax(2))

        return {"head": Nearest, "name": f"times {factor}"}

    settings = splits | {"search": "scale=2", "out": tmp_path / "c.yaml" if is_stored else None}
    nll = fewshot_uq.tune(**settings, heads=[made_with(1), made_with(2)]).trials.nll
    assert nll[0] != nll[1] == pytest.approx(nll[2])
    assert nll[3] != nll[1]
