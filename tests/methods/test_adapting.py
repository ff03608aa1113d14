"""Heads that adapt the backbone, against learn2learn and a plain torch loop."""

import copy
import importlib.util
from pathlib import Path

import pytest
import torch
import yaml
from comparing import assert_same_episodes
from helpers import layout
from pandas.testing import assert_frame_equal
from torch import nn
from torch.nn.functional import cross_entropy, softplus

import fewshot_uq
from fewshot_uq import InputError
from fewshot_uq.backbones.backbone import load_backbone
from fewshot_uq.backbones.fewshot_networks import Conv4, InnerLoop, MetaLearned
from fewshot_uq.config.backbone import BackboneSpec
from fewshot_uq.config.pretraining import PretrainConfig
from fewshot_uq.dirichlet import iedl_loss
from fewshot_uq.fewshot import stream
from fewshot_uq.methods import adaptation
from fewshot_uq.methods.base import Task
from fewshot_uq.methods.finetune import FineTune
from fewshot_uq.methods.maml import MAML
from fewshot_uq.pretraining.objectives import MetaLearning
from fewshot_uq.sampling.learn2learn import import_learn2learn
from fewshot_uq.training.processes import ALONE

# Two episodes of three classes, each with two support images and two queries.
IMAGES = torch.rand(2, 3, 4, 3, 32, 32, generator=torch.Generator().manual_seed(0)).double()
SUPPORT, QUERY = (part.flatten(1, 2) for part in IMAGES.split(2, 2))
LABELS = torch.arange(3).repeat_interleave(2)
LOSSES = {
    "cross-entropy": cross_entropy,
    "iedl": lambda logits, labels: iedl_loss(
        softplus(logits) + 1, labels, lambda1=0.1, kl_weight=0.1
    ).mean(),
}


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-7, atol=1e-9)


@pytest.fixture(params=["in turn", "batched"])
def batching(request, monkeypatch):
    monkeypatch.setattr(adaptation, "are_batched", lambda _: request.param == "batched")


@pytest.fixture(scope="module")
def l2l(need):
    need(importlib.util.find_spec("learn2learn"), "run scripts/install_learn2learn.py")
    return import_learn2learn()


@pytest.fixture
def theirs(l2l):
    torch.manual_seed(0)
    model = l2l.vision.models.CNN4(3, hidden_size=4, embedding_size=16)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(weight, std=0.1)
    return model


def saved(state, folder):
    torch.save(state, folder / "model.pt")
    return {"model": "conv4", "checkpoint": folder / "model.pt", "image_size": 32}


def start_of(model, folder):
    spec = BackboneSpec(**saved(model.state_dict(), folder))
    return load_backbone(spec, None, None, needs_statistics=False).module.double()


def paired(ours, theirs):
    """Their parameter for each of ours."""
    for name in dict(ours.named_parameters()):
        *_, block, layer, kind = ["", *name.split(".")]
        inside = f"features.{block}.{'normalize' if layer == '1' else 'conv'}"
        yield name, theirs.get_parameter(name if layer == "classifier" else f"{inside}.{kind}")


def cloned_and_adapted(l2l, model, support, loss=cross_entropy, first_order=False, anil=False):
    learner = l2l.algorithms.MAML(model.classifier if anil else model, 0.1, first_order).clone()
    network = nn.Sequential(model.features, learner) if anil else learner
    for _ in range(3):
        learner.adapt(loss(network(support), LABELS))
    return network


def test_maml_adapts_to_the_weights_of_learn2learn(l2l, theirs, tmp_path):
    start = start_of(theirs, tmp_path)
    learner = cloned_and_adapted(l2l, theirs.double(), SUPPORT[0]).module
    found = MAML(steps=3, rate=0.1).adapted(start, SUPPORT[0], LABELS, 3)
    expected = dict(learner.named_parameters())
    by_identity = {id(x): name for name, x in theirs.named_parameters()}
    for name, first in paired(start, theirs):
        assert_close(found[name.removeprefix("classifier.")], expected[by_identity[id(first)]])
    assert not torch.allclose(found["body.blocks.0.0.weight"], start.body.blocks[0][0].weight)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("variant", [{}, {"first_order": True}, {"anil": True}], ids=str)
def test_meta_gradients_are_those_of_learn2learn(l2l, theirs, tmp_path, batching, loss, variant):
    start = start_of(theirs, tmp_path)
    start.inner = start.inner._replace(steps=3, rate=0.1, anil="anil" in variant)
    episodes = {"ways": 3, "shots": 2, "queries": 2, "statistics": "queries", "inner_loss": loss}
    config = PretrainConfig(id="any", network="conv4", objective="maml", **episodes, **variant)
    state = copy.deepcopy(start.state_dict())
    objective = MetaLearning(start, 16, config, layout([9] * 3), ALONE)
    start.load_state_dict(state)
    objective(IMAGES.flatten(0, 2), None).backward()
    for support, query in zip(SUPPORT, QUERY, strict=True):
        network = cloned_and_adapted(l2l, theirs.double(), support, LOSSES[loss], **variant)
        (LOSSES[loss](network(query), LABELS) / 2).backward()
    for name, expected in paired(start, theirs):
        assert_close(start.get_parameter(name).grad, expected.grad)


def test_a_shared_classifier_moves_as_far_at_other_ways():
    start = MetaLearned(nn.Flatten(), 6, 1, InnerLoop(steps=1, rate=0.6, ways=6))
    for n_way in (3, 6):
        with torch.no_grad():
            weight = MAML().adapted(start, torch.eye(n_way, 6), torch.arange(n_way), n_way)[
                "weight"
            ]
        assert float(weight[0, 0] - weight[1, 0]) == pytest.approx(0.1, abs=1e-6)


def test_a_checkpoint_without_its_classifier_starts_anil_from_zeros(theirs, tmp_path):
    start = start_of(nn.Sequential(theirs.features), tmp_path)
    assert start.inner.anil
    assert not start.classifier.weight.any()
    assert start.classifier.in_features == theirs.features(torch.rand(2, 3, 84, 84)).shape[1]


def with_statistics_of(network, support):
    """In eval mode, with the biased variance that batch norm trains with."""

    def keep(layer, inputs):
        layer.running_var, layer.running_mean = torch.var_mean(inputs[0], (0, 2, 3), correction=0)

    layers = [x for x in network.modules() if isinstance(x, nn.BatchNorm2d)]
    hooks = [layer.register_forward_pre_hook(keep) for layer in layers]
    network.eval()(support)
    for hook in hooks:
        hook.remove()
    return network


@pytest.mark.parametrize("anil", [False, True])
@pytest.mark.parametrize("statistics", ["support", "queries"])
def test_maml_answers_by_the_chosen_statistics(l2l, theirs, tmp_path, batching, statistics, anil):
    head = MAML(steps=3, rate=0.1, statistics=statistics, anil=anil)
    with torch.no_grad():
        found = head.fit(Task(SUPPORT, LABELS, 3, backbone=start_of(theirs, tmp_path)))(QUERY)
    network = cloned_and_adapted(l2l, theirs.double(), SUPPORT[1], anil=anil)
    with torch.no_grad():
        network = with_statistics_of(network, SUPPORT[1]) if statistics == "support" else network
        assert_close(found.probabilities[1], network(QUERY[1]).softmax(1))
    assert head.transductive == (statistics == "queries")


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("layers", "statistics"), [("last", "stored"), ("all", "support")])
def test_finetune_is_torchs_adam(batching, loss, layers, statistics):
    torch.manual_seed(0)
    body = Conv4([4] * 4, bias=False).double().eval()
    head = FineTune(steps=4, rate=0.01, layers=layers, statistics=statistics, loss=loss)
    with torch.no_grad():
        found = head.fit(Task(SUPPORT, LABELS, 3, backbone=copy.deepcopy(body)))(QUERY)
        first = body.train(statistics == "support")(SUPPORT[1])
    center = first.mean(0)
    length = (first - center).norm() / len(first) ** 0.5
    linear = nn.Linear(16, 3).double()
    means = ((first - center) / length).view(3, 2, -1).mean(1)
    linear.load_state_dict({"weight": 5 * means, "bias": torch.zeros(3)})
    tuned = body if layers == "all" else body.blocks[3]
    optimizer = torch.optim.Adam([*tuned.parameters(), *linear.parameters()], 0.01)
    for _ in range(4):
        optimizer.zero_grad()
        LOSSES[loss](linear((body(SUPPORT[1]) - center) / length), LABELS).backward()
        optimizer.step()
    with torch.no_grad():
        body = with_statistics_of(body, SUPPORT[1]) if statistics == "support" else body
        logits = linear((body(QUERY[1]) - center) / length)
    if loss == "iedl":
        assert_close(found.alpha[1], softplus(logits) + 1)
    else:
        assert_close(found.probabilities[1], logits.softmax(1))


@pytest.mark.parametrize(
    ("model", "layer", "expected"),
    [
        ("resnet18", None, {"layer4.1"}),
        ("resnet18", "layer2", {"layer2.1"}),
        ("test_vit", None, {"blocks.5", "norm.weight", "norm.bias"}),
    ],
)
def test_the_last_block_is_the_last_that_is_used(model, layer, expected):
    import timm

    options = {"img_size": 32} if "vit" in model else {}
    module = timm.create_model(model, num_classes=0, **options)
    body = load_backbone(BackboneSpec(model="m", module=module, layer=layer), 32, None).module
    with torch.no_grad():
        _, adapted = FineTune(steps=1).adaptation(Task(SUPPORT.float(), LABELS, 3, backbone=body))
        names = adapted(SUPPORT[0].float()).keys() - {"weight", "bias"}
    names = (name.removeprefix("body.").removeprefix("model.") for name in names)
    assert {".".join(name.split(".")[:2]) for name in names} == expected


def test_no_figure_depends_on_the_chunk(images, monkeypatch):
    settings = images | {"heads": "finetune(steps=2,loss=edl)", "shift": "contrast"}
    first = fewshot_uq.run(**settings)
    monkeypatch.setattr(stream, "IMAGE_CHUNK_BYTES", 1)
    assert_frame_equal(fewshot_uq.run(**settings).per_episode(), first.per_episode(), rtol=1e-12)
    assert first.provenance["heads"].popitem()[1]["ood_score"] == "alpha0"


def test_an_edited_inner_loss_is_not_served_from_the_folder(images, tmp_path):
    code = "def mine(alpha, labels):\n    return -alpha.gather(1, labels[:, None])[:, 0]{}\n"
    (tmp_path / "inner.py").write_text(code.format(".log() + alpha.sum(1).log()"))
    head = f"finetune(steps=2,loss={tmp_path / 'inner.py'}:mine)"
    settings = images | {"heads": head, "out": tmp_path / "out"}
    assert_same_episodes(fewshot_uq.run(**settings), fewshot_uq.run(**settings))
    (tmp_path / "inner.py").write_text(code.format(" / alpha.sum(1).square()"))
    with pytest.raises(InputError, match=r"finetune"):
        fewshot_uq.run(**settings)


@pytest.mark.parametrize(
    ("head", "words"),
    [
        ("maml", "needs a meta-learned backbone"),
        ("finetune(loss=prototype)", "no loss of alpha"),
        ("finetune(loss=rkl-pn)", "no loss of alpha"),
        ("finetune(loss=iedl(penalty=1))", "is for frozen features"),
        ("finetune(transform=unit)", "takes no transform"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(images, tmp_path, head, words):
    with pytest.raises(InputError, match=words):
        fewshot_uq.run(**images, heads=head, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("batches_seen", [0, 1, None])
def test_a_checkpoint_without_statistics_serves_maml_alone(theirs, images, tmp_path, batches_seen):
    for _ in range(batches_seen or 0):
        theirs(SUPPORT[0].float())
    backbone = saved(theirs.state_dict(), tmp_path)
    if batches_seen is None:  # the user's own network, which never had any
        for layer in theirs.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.running_mean = layer.running_var = None
        backbone = {"model": "mine", "module": theirs.features, "image_size": 32}
    settings = images | {"backbone": backbone, "ways": 3}
    for heads in (["prototype"], ["maml", "finetune"]):
        with pytest.raises(InputError, match="running statistics"):
            fewshot_uq.run(**settings, heads=heads)
    if batches_seen is not None:
        heads = fewshot_uq.run(**settings, heads="maml(statistics=support|queries)").provenance
        assert [x.get("transductive", False) for x in heads["heads"].values()] == [False, True]
        with pytest.raises(InputError, match="for 3 ways, not 2"):
            fewshot_uq.run(**settings | {"ways": 2}, heads="maml")


@pytest.mark.parametrize(
    "head",
    [
        "finetune(steps=1,loss=inner.py:mine)",
        "finetune(steps=1,loss=cross-entropy|inner.py:mine)",
        "{head: finetune, steps: 1, per_setting: {1s: {loss: 'inner.py:mine'}}}",
    ],
)
def test_a_loss_in_a_file_is_found_from_any_folder(images, tmp_path, monkeypatch, head):
    (home := tmp_path / "home").mkdir()
    (home / "inner.py").write_text("mine = lambda a, y: a.sum(1, True) / a.gather(1, y[:, None])")
    (home / "mine.yaml").write_text(f"heads:\n- {head}")
    monkeypatch.chdir(home)
    first = fewshot_uq.run(**images, heads=[yaml.safe_load(head)], out=tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    for config in tmp_path / "out" / "config.yaml", home / "mine.yaml":
        again = fewshot_uq.run(config, **images, out=tmp_path / "out")
        assert_frame_equal(again.per_episode(), first.per_episode())
    assert not any("inner.py" in label for label in first.provenance["heads"])


def test_a_stored_inner_loss_is_found_from_any_folder(tmp_path):
    text = "id: digits\nnetwork: conv4\nobjective: maml\ninner_loss: inner.py:mine"
    (tmp_path / "inner.py").touch()
    (tmp_path / "c.yaml").write_text(text)
    assert PretrainConfig.load(tmp_path / "c.yaml", {}).inner_loss == f"{tmp_path}/inner.py:mine"
    typed = PretrainConfig.load(None, yaml.safe_load(text))
    assert typed.inner_loss == f"{Path.cwd()}/inner.py:mine"
