"""Losses as evidential repositories write them give the figures of the plain form."""

import pytest
import torch
from helpers import network_arrays, train_networks
from torch import nn
from torch.nn.functional import elu, one_hot, relu, softplus

import fewshot_uq


def risk(alpha, truth):
    total = alpha.sum(1, keepdim=True)
    return (truth * (total.digamma() - alpha.digamma()) + 0.1 * (1 - truth) * alpha.log()).sum(1)


def plain(alpha, labels):
    return risk(alpha, one_hot(labels, alpha.shape[1]))


def of_logits(logits, target):
    return plain(softplus(logits) + 1, target)


def of_unnamed_logits(output, target, num_classes, epoch_num=3):
    evidence = softplus(output.float())
    return risk(1.0 + evidence, torch.eye(num_classes)[target] * (epoch_num > 0))


def of_evidence(evidence, labels):
    return plain(evidence + 1, labels)


def of_unnamed_evidence(x, labels):
    return plain(x + torch.ones_like(x), labels)


def as_sensoy_has_it(p, alpha):
    return risk(alpha, p)[:, None]


def labels_first(y_true, y_pred):
    return plain(y_pred, y_true)


def guards_a_logarithm(x, y):
    return plain(x + 1e-10, y)


def output_called_y(y, target):
    return plain(softplus(y.view(-1, y.shape[-1])) + 1, target)


def uses_evidence_twice(e, y):
    return plain(e + 1, y) + 0 * e.sum(1)


def of_logits_of_alpha(alpha_logits, y):
    return plain(softplus(alpha_logits) + 1, y)


class ForThreeClasses(nn.Module):
    def forward(self, alpha, labels):
        return risk(alpha, torch.eye(3)[labels])


def nll(features, *heads, **settings):
    heads = [
        {"head": head, "name": str(n)} if callable(head) else head for n, head in enumerate(heads)
    ]
    results = fewshot_uq.run(**features | {"episodes": 10} | settings, heads=heads)
    return list(results.to_dataframe(metrics="nll")["mean"])


FORMS = [
    *(of_logits, of_unnamed_logits, of_evidence, of_unnamed_evidence, as_sensoy_has_it),
    *(labels_first, guards_a_logarithm, ForThreeClasses()),
    *(output_called_y, uses_evidence_twice, of_logits_of_alpha),
]


@pytest.mark.parametrize("solver", ["auto", "torch"])
def test_every_form_gives_the_plain_figures(features, solver):
    expected, *found = nll(features, plain, *FORMS, solver=solver, shots=1)
    assert found == pytest.approx([expected] * len(FORMS), abs=0.05)


@pytest.mark.parametrize(
    ("evidence", "activation"), [("relu", relu), ("exp", lambda z: z.clamp(-30, 30).exp())]
)
def test_the_head_predicts_with_the_losses_own_activation(features, evidence, activation):
    own, told = nll(
        features,
        lambda logits, labels: plain(activation(logits) + 1, labels),
        {"head": plain, "evidence": evidence},
    )
    assert own == pytest.approx(told, abs=0.5)


def test_a_mean_or_a_sum_gives_the_figures_of_its_rows(features):
    reduced = [lambda z, y: of_logits(z, y).mean(), lambda z, y: risk(z, y).sum()]
    expected, *found = nll(features, plain, *reduced)
    assert found == pytest.approx([expected] * 2, abs=0.05)


def test_a_loss_of_exp_alone_gets_no_prior(features):
    def of_log_alpha(log_alpha, y):
        alpha = log_alpha.exp()
        return (alpha.sum(1) / alpha.gather(1, y[:, None])[:, 0]).log()

    own, softmax = nll(
        features, {"head": of_log_alpha, "penalty": 0.01}, {"head": "softmax", "penalty": 0.01}
    )
    assert own == pytest.approx(softmax, abs=0.05)


def test_the_head_predicts_with_the_losses_own_prior(features):
    def relaxed(evidence, labels, weight=0.3):
        return fewshot_uq.dirichlet.redl_loss(
            evidence + weight, labels, prior_weight=weight, lambda1=0.01, kappa=2, kl_weight=0.9
        )

    own, built_in = nll(features, relaxed, "redl(prior_weight=0.3, lambda1=0.01, kappa=2)")
    assert own == pytest.approx(built_in, abs=0.05)


@pytest.mark.parametrize(
    ("head", "words"),
    [
        (lambda output, y: plain(elu(output) + 2, y), "seems to take logits"),
        (lambda logits, y: logits.logsumexp(1), "seems to take logits"),
        (lambda output, y: plain(output**2 + 1, y), "seems to take logits"),
        (lambda output, y: plain(softplus(output / 2) + 1, y), "seems to take logits"),
        (lambda output, y: output.logsumexp(1), "seems to take logits"),
        (lambda probs, y: -probs.gather(1, y[:, None]).log(), "seems to take probabilities"),
        (lambda alpha, y: (plain(alpha, y), alpha), "gives tuple"),
        (lambda alpha, y: risk(alpha, torch.eye(10)[y]), "number of classes"),
        (lambda alpha, y: alpha.log(), r"gives \(7, 3\)"),
        ({"head": of_unnamed_logits, "num_classes": 5}, "number of classes is 3"),
        ({"head": of_logits, "evidence": "exp"}, "applies softplus itself"),
    ],
)
def test_a_form_that_cannot_be_fitted_is_refused(features, head, words):
    with pytest.raises(fewshot_uq.InputError, match=words):
        fewshot_uq.run(**features, heads=[head])


@pytest.mark.parametrize(
    "weight",
    [
        lambda alpha, labels: 2 / torch.bincount(labels)[labels],
        lambda alpha, labels: 6 / len(alpha),
        lambda alpha, labels: 1 if len(alpha) == 6 else 50,
        lambda alpha, labels: 6 / float(alpha.detach().isfinite().all(1).sum()),
    ],
)
def test_a_loss_sees_the_rows_of_one_episode(features, weight):
    """Each weight is 1 for exactly the 3 x 2 rows of one support set."""
    found, expected = nll(features, lambda a, y: plain(a, y) * weight(a, y), plain)
    assert found == pytest.approx(expected, abs=0.05)


def test_a_whole_network_takes_a_loss_of_logits(tmp_path):
    settings = network_arrays(tmp_path) | {"methods": [plain, of_logits], "epochs": 1}
    frame = train_networks(tmp_path / "out", settings).to_dataframe(metrics="nll")
    assert frame["mean"].iloc[0] == pytest.approx(frame["mean"].iloc[1], abs=0.01)


def test_a_default_that_is_code_and_a_whole_number_without_one(features):
    def as_in_tmc(p, alpha, c, func=torch.digamma):
        truth = one_hot(p, c)
        errors = truth * (func(alpha.sum(1, True)) - func(alpha)) + 0.1 * (1 - truth) * alpha.log()
        return errors.sum(1)

    found, expected = nll(features, {"head": as_in_tmc, "c": "3"}, plain)
    assert found == pytest.approx(expected, abs=0.05)
