"""`pretrain --objective maml`, and the folder that it writes."""

import json

import pytest

import fewshot_uq
from fewshot_uq import InputError
from fewshot_uq.config.pretraining import PretrainConfig
from fewshot_uq.pretraining import validation
from fewshot_uq.pretraining.runner import run_pretraining

MAML = {"objective": "maml", "network": "conv4", "ways": 3, "queries": 3, "inner_steps": 1}
MAML |= {"inner_rate": 0.3, "meta_batch": 2, "episodes": 4, "epochs": 1, "learning_rate": 0.01}


@pytest.fixture(autouse=True)
def brief_validation(monkeypatch):
    monkeypatch.setattr(validation, "_ADAPTED_EPISODES", 10)
    monkeypatch.setattr(validation, "_EPISODES_AT_ONCE", 10)


def trained(out, settings, **changes):
    run_pretraining(PretrainConfig.load(None, settings | MAML | changes), out, lambda _: None)
    return out


def accuracies(settings, backbone, heads, ways=3):
    episodes = {"ways": ways, "shots": 1, "queries": 5, "episodes": 30}
    results = fewshot_uq.run(id=settings["id"], backbone=backbone, heads=heads, **episodes)
    return results.to_dataframe(metrics="accuracy")["mean"].tolist()


def test_it_learns_to_learn_other_classes_and_gives_features_too(settings, tmp_path):
    untrained = trained(tmp_path / "a", settings, learning_rate=1e-9, shared_classifier=True)
    learned = trained(tmp_path / "b", settings, episodes=160, shared_classifier=True)
    (before,) = accuracies(settings, untrained, "maml", ways=2)
    after = accuracies(settings, learned, ["maml", "prototype"], ways=2)
    assert min(after) > before + 15


def test_resuming_gives_the_same_weights(settings, tmp_path):
    whole = trained(tmp_path / "whole", settings, epochs=2, decay_at=[5])
    for epochs in (1, 2):
        resumed = trained(tmp_path / "resumed", settings, epochs=epochs, decay_at=[5])
    losses = (json.loads((x / "backbone.json").read_text())["history"][1] for x in (whole, resumed))
    assert len({epoch["validation_loss"] for epoch in losses}) == 1
    with pytest.raises(InputError, match="inner_rate"):
        trained(resumed, settings, epochs=3, decay_at=[5], inner_rate=0.1)


def test_an_evidential_start_is_tested_with_a_named_loss(settings, tmp_path):
    folder = trained(tmp_path, settings, inner_loss="iedl", anil=True)
    with pytest.raises(InputError, match=r"maml\(loss=iedl\)"):
        accuracies(settings, folder, "maml")
    heads = ["maml(loss=iedl)", "maml(loss=iedl,anil=true,steps=1,rate=0.3)"]
    implied, stated = accuracies(settings, folder, heads)
    assert implied == stated


def test_an_edited_inner_loss_does_not_resume(settings, tmp_path):
    code = "def mine(alpha, labels):\n    return -alpha.gather(1, labels[:, None])[:, 0] / {}\n"
    loss = {"inner_loss": f"{tmp_path / 'inner.py'}:mine", "decay_at": [5]}
    (tmp_path / "inner.py").write_text(code.format("alpha.sum(1)"))
    trained(tmp_path / "out", settings, **loss)
    (tmp_path / "inner.py").write_text(code.format("alpha.sum(1).square()"))
    with pytest.raises(InputError, match="inner_code"):
        trained(tmp_path / "out", settings, **loss, epochs=2)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"objective": "episodic"}, "is for the objective maml"),
        ({"network": "resnet18"}, "one of these networks"),
        ({"train_size": 16}, "one size"),
        ({"ways": 6}, "6"),
    ],
)
def test_mistakes_are_refused_before_training(settings, tmp_path, changes, words):
    with pytest.raises(InputError, match=words):
        trained(tmp_path / "out", settings, **changes)
    assert not (tmp_path / "out").exists()
