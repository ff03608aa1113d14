"""A user's loss and model in a whole network."""

import functools
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import network_arrays, train_networks
from sklearn.metrics import roc_auc_score
from stored_networks import checkpoint

import fewshot_uq
from fewshot_uq import InputError
from fewshot_uq.networks import job

MINE = """
from torch import nn
from fewshot_uq import dirichlet

def Fisher(alpha, labels, kl_weight, Strength=0.1):
    return dirichlet.iedl_loss(alpha, labels, lambda1=Strength, kl_weight=kl_weight)

def by_class(alpha, labels):
    return alpha.log()

def broken(alpha, labels):
    return alpha[:, 99]

def body():
    return nn.Sequential(nn.LazyLinear(9), nn.Tanh())

def whole(num_classes):
    return nn.LazyLinear(num_classes)

def stubborn(num_classes):
    return nn.LazyLinear(7)

def narrow():
    return nn.Linear(1, 1)
"""


@pytest.fixture
def mine(tmp_path):
    (path := tmp_path / "Mine.py").write_text(MINE)
    return path


def test_a_loss_trains_as_the_built_in_one_does(mine, settings, tmp_path):
    options = "=0.03,annealing_epochs=2)"
    methods = [f"iedl(lambda1{options}", f"{mine}:Fisher(Strength{options}"]
    results = train_networks(tmp_path / "out", settings, methods=methods)
    theirs, ours = (x.value for _, x in results.per_seed().groupby("method"))
    assert list(theirs) == pytest.approx(list(ours))
    assert results.table("markdown").count("| Method") == 1
    assert "Fisher(" in results.table("markdown")


def test_a_function_is_taken_as_it_is_by_run(settings, tmp_path):
    def edl(alpha, labels, power=1.0):
        return (alpha.sum(1) / alpha.gather(1, labels[:, None])[:, 0]).log() ** power

    methods = [functools.partial(edl, power=2.0), {"method": edl, "evidence": "exp", "name": "e"}]
    results = train_networks(tmp_path, settings, methods=methods, epochs=8)
    accuracy = results.to_dataframe(metrics="accuracy").set_index("method")["mean"]
    assert list(accuracy.index) == ["edl(power=2.0)", "e"] and (accuracy > 60).all()
    assert "EDL" not in results.table(methods=methods[0])
    rows = torch.tensor(np.load(settings["test"])["features"]).float()
    network = fewshot_uq.load_network(tmp_path, "e")
    expected = (network.module(rows).double().exp() + 1).sum(1).tolist()
    assert list(network.predict_uncertainty(rows).alpha0) == pytest.approx(expected)


def test_a_config_finds_the_code_beside_it_and_an_edit_is_noticed(cli, mine, settings, tmp_path):
    (config := tmp_path / "c.yaml").write_text("network: Mine.py:body\nmethods: [Mine.py:Fisher]")
    flags = {key: settings[key] for key in ("id", "test", "ood", "epochs")} | {
        "out": tmp_path / "o"
    }
    assert "Mine.py:body on train.npz" in cli("network", config, **flags).out
    cli("network", tmp_path / "o" / "config.yaml", epochs=4, out=flags["out"])
    assert len(checkpoint(flags["out"])["history"]) == 4
    mine.write_text(MINE.replace("Tanh", "ReLU"))
    cli("network", config, **flags | {"epochs": 4}).refused("trained otherwise", "model outputs")


def test_a_model_is_probed_once_for_all_seeds(mine, settings, tmp_path):
    with mock.patch.object(job, "rounded_outline", wraps=job.rounded_outline) as probe:
        train_networks(tmp_path / "o", settings, network=f"{mine}:body", seeds=2, epochs=1)
    assert probe.call_count == 1


@pytest.mark.parametrize(("factory", "layers"), [("body", 2), ("whole", 1)])
def test_a_model_gives_features_or_the_outputs(factory, layers, mine, settings, tmp_path):
    network, out = f"{mine}:{factory}", tmp_path / "out"
    results = train_networks(out, settings, network=network, epochs=10)
    assert results.to_dataframe(metrics="accuracy")["mean"][0] > 50
    assert len(checkpoint(out)["weights"]) == 2 * layers
    assert (
        len(list(fewshot_uq.load_network(out, network=network).module.parameters())) == 2 * layers
    )
    with pytest.raises(InputError, match=f"network='Mine.py:{factory}'"):
        fewshot_uq.load_network(out)
    with pytest.raises(InputError, match="does not compute"):
        fewshot_uq.load_network(out, network=f"{mine}:{'whole' if layers == 2 else 'body'}")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"methods": "{}:by_class"}, "one value for each row"),
        ({"methods": "{}:broken"}, r"IndexError.*Mine.py, line 12"),
        ({"methods": "{}:Fisher(strenght=1)"}, "Did you mean 'Strength'"),
        ({"methods": "{}:Fisher(penalty=1)"}, "few-shot heads only"),
        ({"methods": "fewshot_uq.methods.knn:NearestNeighbors"}, "is a few-shot head"),
        ({"network": "{}:stubborn"}, "gives 7 outputs"),
        ({"network": "{}:narrow"}, "fails on inputs of shape"),
        ({"network": "{}:whole", "methods": "dropout"}, "dropout needs features"),
    ],
)
def test_mistakes_are_refused_before_training(changes, message, mine, settings, tmp_path):
    with pytest.raises(InputError, match=message):
        train_networks(tmp_path / "o", settings, **{k: x.format(mine) for k, x in changes.items()})
    assert not (tmp_path / "o").exists()


def test_a_loss_is_known_by_what_it_computes_at_every_stage(tmp_path):
    def train(remark, first_weight):
        (tmp_path / "mine.py").write_text(
            f"# {remark}\ndef loss(alpha, labels, kl_weight):\n"
            f"    weight = kl_weight or {first_weight}\n"
            "    return weight * alpha.sum(1) - alpha.gather(1, labels[:, None])[:, 0].log()"
        )
        train_networks(tmp_path / "out", settings, methods=f"{tmp_path}/mine.py:loss", epochs=1)
        return next((tmp_path / "out").rglob("checkpoint.pt")).stat().st_mtime_ns

    settings = network_arrays(tmp_path)
    assert train("first", 0.0) == train("second", 0.0)
    with pytest.raises(fewshot_uq.InputError, match="trained otherwise"):
        train("second", 0.5)


SURE = """
from torch import nn

class Sure(nn.Linear):
    def forward(self, rows):
        return super().forward(rows) * (1 if self.training else 60)

def sure(num_classes):
    return Sure(WIDTH, num_classes)
"""


def test_probabilities_that_round_to_one_are_still_ranked(settings, tmp_path):
    inside, outside = (np.load(settings[key])["features"] for key in ("test", "ood"))
    (path := tmp_path / "sure.py").write_text(SURE.replace("WIDTH", str(inside.shape[1])))
    changes = {"network": f"{path}:sure", "methods": "softmax", "epochs": 8}
    results = train_networks(tmp_path / "out", settings | changes)
    found = results.per_seed().set_index(["metric", "score"]).value / 100

    module = fewshot_uq.load_network(tmp_path / "out", network=changes["network"]).module
    logits = module(torch.tensor(np.concatenate([inside, outside])).float()).detach().double()
    ordered = logits.sort(descending=True).values
    log_odds = ordered[:, 0] - ordered[:, 1:].logsumexp(1)
    is_inside = np.arange(len(logits)) < len(inside)
    assert (logits.softmax(1).amax(1)[~is_inside] == 1).double().mean() > 0.2
    assert found["ood_auroc", "max_prob"] == pytest.approx(
        roc_auc_score(is_inside, log_odds), abs=1e-3
    )
