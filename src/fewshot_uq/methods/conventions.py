"""Finding out how a user's loss wants to be called, as evidential repositories differ in that."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fewshot_uq.methods.evidential import ACTIVATIONS, Evidence
from fewshot_uq.runtime.errors import InputError, first_line
from fewshot_uq.runtime.threads import seeded_alone

Loss = Callable[[Tensor, Tensor], Any]

_ALPHA = re.compile(r"^a$|alph|concentr", re.I)
_EVIDENCE = re.compile(r"evid", re.I)
_LOGITS = re.compile(r"logit|^log_?(alph|conc|evid)", re.I)
_PROBABILITIES = re.compile(r"prob(s|a|abilit.*)?$", re.I)
_LABELS = re.compile(r"^(y|t|gt)(_true)?$|label|target|truth|one_?hot", re.I)
_SQUASHING = re.compile(r"softplus|softmax|elu|^exp(?!and)|sumexp|sigmoid|cross_entropy")
_KEEPING_VALUES = ("to", "type", "float", "double", "clone", "contiguous", "view", "reshape")
_SMALLEST_PRIOR = 0.01  # anything less only guards a logarithm
_REMEDY = "Write it as loss(alpha, labels): alpha is (rows, N), and labels (rows,) class numbers."


class Convention(NamedTuple):
    takes: Literal["alpha", "evidence", "logits"] = "alpha"
    labels_first: bool = False
    one_hot: bool = False
    activation: Evidence | None = None  # its own, if it takes logits
    prior: float = 1  # what it adds to the evidence
    reduction: Literal["none", "mean", "sum"] = "none"  # over the rows

    def call(self, loss: Loss, given: Tensor, labels: Tensor) -> Any:
        """`given` (rows, N) is what the loss takes, and `labels` (rows,) are class numbers."""
        if self.one_hot:
            labels = torch.nn.functional.one_hot(labels, given.shape[1]).to(given.dtype)
        losses = loss(labels, given) if self.labels_first else loss(given, labels)
        if self.reduction == "none":
            return losses
        mean = losses / len(given) if self.reduction == "sum" else losses
        return mean.reshape(1).expand(len(given))


class _Watch(TorchFunctionMode):
    """Notes what a loss does to its argument, what it adds a constant to, and what it totals."""

    def __init__(self, argument: Tensor) -> None:
        self.argument = argument
        self.uses: list[str] = []
        self.sums: list[tuple[Tensor, float]] = []
        self.columns: list[Tensor] = []  # each result with one value a row

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        name = function.__name__
        if not isinstance(result, Tensor) or name.endswith("_like") or name.startswith("new_"):
            return result
        if result.numel() == len(self.argument):
            self.columns.append(result.detach().double().flatten().clone())
        if any(given is self.argument for given in [*args, *(kwargs or {}).values()]):
            if name in _KEEPING_VALUES and result.shape == self.argument.shape:
                self.argument = result
            else:
                self.uses.append(name)
        if name.strip("_") in ("add", "radd") and result.shape == self.argument.shape:
            constant = min(map(torch.as_tensor, args[1::-1]), key=Tensor.numel)
            if constant.min() == constant.max() >= _SMALLEST_PRIOR:
                self.sums.append((result.detach() - constant.detach(), float(constant.max())))
        return result

    def totals(self, alpha: Tensor) -> bool:
        """Whether it works out each row's sum, as it must for a Dirichlet's strength."""
        strength = alpha.double().sum(1)
        return any(torch.allclose(x, strength, rtol=1e-4, atol=1e-3) for x in self.columns)

    def prior_added_to(self, evidence: Tensor) -> float | None:
        priors = (
            prior
            for term, prior in self.sums
            if torch.allclose(term.double(), evidence, rtol=1e-4, atol=1e-5)
        )
        return next((float(f"{prior:.7g}") for prior in priors), None)


def _with_reduction(
    loss: Loss, convention: Convention, given: Tensor, labels: Tensor
) -> Convention:
    """A sum doubles when each row is given twice, and a mean does not."""
    once = convention.call(loss, given * 1, labels)
    if not isinstance(once, Tensor) or once.numel() != 1:
        return convention
    twice = convention.call(loss, given.repeat(2, 1), labels.repeat(2))
    return convention._replace(reduction="sum" if twice / once > 1.5 else "mean")


def _with_label_form(loss: Loss, convention: Convention, n_way: int, name: str) -> Convention:
    """Class numbers if the loss works with them, else one-hot rows."""
    rows = 2 * n_way + 1  # not N, so that labels cannot be broadcast over the classes
    faults: list[Exception] = []
    for one_hot in (False, True):
        tried = convention._replace(one_hot=one_hot)
        given = torch.linspace(1.5, 4, rows * n_way, dtype=torch.float64).view(rows, n_way)
        labels = torch.arange(rows) % n_way
        try:
            tried = _with_reduction(loss, tried, given.requires_grad_(), labels)
            losses = tried.call(loss, given * 1, labels)
            if not isinstance(losses, Tensor) or losses.shape not in ((rows,), (rows, 1)):
                found = tuple(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
                raise InputError(
                    f"The loss '{name}' must return one value for each row, shape (rows,), but "
                    f"gives {found} for {rows} rows. {_REMEDY}"
                )
            torch.autograd.grad(losses.sum(), given)
            return tried
        except Exception as error:
            faults.append(error)
    if refusals := [fault for fault in faults if isinstance(fault, InputError)]:
        raise refusals[0]
    raise InputError(
        f"The loss '{name}' fails with {n_way} classes: {first_line(faults[0])}. {_REMEDY} "
        "Take the number of classes from alpha.shape[1]."
    ) from faults[0]


def _with_argument(
    loss: Loss, convention: Convention, n_way: int, name: str, parameter: str
) -> Convention:
    """By the parameter's name where that says alpha, and else by what the loss does with it."""
    if _ALPHA.search(parameter) and not _LOGITS.search(parameter):
        return convention
    rows = 2 * n_way + 1
    logits = torch.linspace(-3, 3, rows * n_way, dtype=torch.float64).view(rows, n_way)
    with _Watch(given := logits.clone()) as watch, suppress(Exception):  # alpha is never negative
        convention.call(loss, given, torch.arange(rows) % n_way)

    prior = watch.prior_added_to(logits)
    if _EVIDENCE.search(parameter) and prior is not None:
        return convention._replace(takes="evidence", prior=prior)
    for activation, function in ACTIVATIONS.items():
        if (own_prior := watch.prior_added_to(function(logits))) is not None:
            return convention._replace(takes="logits", activation=activation, prior=own_prior)
    if watch.totals(logits.exp()):  # as in Prior Networks
        return convention._replace(takes="logits", activation="exp", prior=0)
    is_totalled = watch.totals(logits)
    makes_alpha = not is_totalled and any(
        term.min() >= 0 and watch.totals(term + added) for term, added in watch.sums
    )
    if _LOGITS.search(parameter) or makes_alpha or any(map(_SQUASHING.search, watch.uses)):
        raise InputError(
            f"The loss '{name}' seems to take logits, but does not make alpha as softplus, exp or "
            f"relu plus a constant, so the head cannot predict as it was fitted. {_REMEDY}"
        )
    if _EVIDENCE.search(parameter):
        return convention._replace(takes="evidence")
    if prior is not None and (len(watch.uses) == 1 or watch.totals(logits + prior)):
        return convention._replace(takes="evidence", prior=prior)
    if _PROBABILITIES.search(parameter) and not is_totalled:
        raise InputError(f"The loss '{name}' seems to take probabilities, and not alpha. {_REMEDY}")
    return convention


def convention_of(loss: Loss, parameters: list[str], n_way: int, name: str) -> Convention:
    """`parameters` are the names of its first two."""
    first, second = parameters if len(parameters) == 2 else ("alpha", "labels")
    names_an_output = any(kind.search(second) for kind in (_ALPHA, _EVIDENCE, _LOGITS))
    labels_first = bool(_LABELS.search(first) or (names_an_output and not _ALPHA.search(first)))
    if first == "y" and _LABELS.search(second):  # as in loss(y, target), where y is the output
        labels_first = False
    with seeded_alone(), torch.device("cpu"), torch.inference_mode(False), torch.enable_grad():
        convention = _with_label_form(loss, Convention(labels_first=labels_first), n_way, name)
        return _with_argument(loss, convention, n_way, name, second if labels_first else first)
