"""Finding a method: built in, installed through an entry point, or in the user's own file."""

import importlib.metadata
import inspect
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import ValidationError, create_model

from fewshot_uq.config.options import Options
from fewshot_uq.config.specs import HeadSpec, MethodSpec, several_values
from fewshot_uq.methods import density, dropout, ensemble, postnet, prototype, softmax
from fewshot_uq.methods import prior_network as prior
from fewshot_uq.methods.base import Head
from fewshot_uq.methods.custom import CustomLoss, OwnLossNetwork, head_of_loss
from fewshot_uq.methods.density_auto import DensityAuto
from fewshot_uq.methods.edl import EDL, EDLNetwork
from fewshot_uq.methods.finetune import FineTune
from fewshot_uq.methods.gda import GDA
from fewshot_uq.methods.gp import GaussianProcess
from fewshot_uq.methods.iedl import IEDL, IEDLLogdetOnly, IEDLNetwork, IEDLWeightsOnly
from fewshot_uq.methods.knn import NearestNeighbors
from fewshot_uq.methods.mahalanobis import Mahalanobis
from fewshot_uq.methods.maml import MAML
from fewshot_uq.methods.meta_density import MetaDensity
from fewshot_uq.methods.metaqda import MetaQDA
from fewshot_uq.methods.network import InNetwork
from fewshot_uq.methods.oslo import OSLO
from fewshot_uq.methods.protonet import ProtoNet
from fewshot_uq.methods.pt_map import PTMAP
from fewshot_uq.methods.redl import REDL, REDLNetwork, ReEDL, ReEDLNetwork
from fewshot_uq.methods.tim import TIM
from fewshot_uq.methods.tip_adapter import TipAdapter
from fewshot_uq.methods.zero_shot import ZeroShot
from fewshot_uq.runtime.errors import InputError, unknown
from fewshot_uq.runtime.plugins import definition, load_object, whole_source_digest

ENTRY_POINT_GROUP = "fewshot_uq.heads"


class Method(NamedTuple):
    title: str  # in tables and legends
    head: type[Head]
    network: type[InNetwork] | None = None
    revision: int = 1  # raised when the head's figures move, so old and new never share a folder


METHODS = {
    "edl": Method("EDL", EDL, EDLNetwork),
    "iedl": Method("I-EDL", IEDL, IEDLNetwork),
    "iedl-weights": Method("I-EDL, weights only", IEDLWeightsOnly),
    "iedl-logdet": Method("I-EDL, log-det only", IEDLLogdetOnly),
    "redl": Method("R-EDL", REDL, REDLNetwork),
    "reedl": Method("Re-EDL", ReEDL, ReEDLNetwork, revision=2),
    "kl-pn": Method("KL-PN", prior.ForwardPriorNetwork, prior.WholeForwardPriorNetwork),
    "rkl-pn": Method("RKL-PN", prior.ReversePriorNetwork, prior.WholeReversePriorNetwork),
    "postnet": Method("PostNet", postnet.PostNet, postnet.PosteriorNetwork),
    "softmax": Method("Softmax", softmax.Softmax, softmax.SoftmaxNetwork),
    "prototype": Method("Prototype", prototype.Prototype),
    "protonet": Method("ProtoNet", ProtoNet),
    "dropout": Method("MC Dropout", dropout.Dropout, dropout.DropoutNetwork),
    "ensemble": Method("Ensemble", ensemble.Ensemble),
    "density": Method("Density", density.Density),
    "density-auto": Method("Density-auto", DensityAuto),
    "knn": Method("k-NN", NearestNeighbors),
    "gp": Method("GP", GaussianProcess),
    "mahalanobis": Method("Mahalanobis", Mahalanobis),
    "metaqda": Method("MetaQDA", MetaQDA),
    "meta-density": Method("Meta-density", MetaDensity),
    "zero-shot": Method("Zero-shot", ZeroShot),
    "tip-adapter": Method("Tip-Adapter", TipAdapter),
    "gda": Method("GDA", GDA),
    "finetune": Method("Fine-tuning", FineTune),
    "maml": Method("MAML", MAML),
    "tim": Method("TIM", TIM),
    "pt-map": Method("PT-MAP", PTMAP),
    "oslo": Method("OSLO", OSLO),
}


def _installed() -> dict[str, str]:
    points = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
    return {point.name: point.value for point in points}


def list_heads() -> list[str]:
    """The names that `--heads` takes."""
    return list(METHODS | _installed())


def _as_head_class(code: Any, name: str) -> type[Head]:
    code = type(code) if isinstance(code, Head) else code
    if inspect.isclass(code) and issubclass(code, Head) and not inspect.isabstract(code):
        return code
    if callable(code) and not inspect.isclass(code):
        return head_of_loss(code)
    raise InputError(
        f"'{name}' is neither a loss function nor a fewshot_uq.Head that has fit. "
        "Of an nn.Module, name an instance."
    )


def head_class(name: str) -> type[Head]:
    if name in METHODS:
        return METHODS[name].head
    reference = name if ":" in name else _installed().get(name)
    if reference is None:
        raise unknown("head", name, list_heads())
    return _as_head_class(load_object(reference), name)


def is_built_in(head: Head) -> bool:
    return any(type(head) is method.head for method in METHODS.values())


def revision_of(head: Head) -> int:
    return next((method.revision for method in METHODS.values() if method.head is type(head)), 1)


def code_digest(head: Head) -> str | None:
    """Of a plug-in's source."""
    if is_built_in(head):
        return None
    code = definition(type(head).function) if isinstance(head, CustomLoss) else type(head)
    return whole_source_digest(code)


def class_of(spec: HeadSpec) -> type[Head]:
    return head_class(spec.head) if spec.code is None else _as_head_class(spec.code, spec.label)


def swept_options(spec: HeadSpec) -> dict[str, list[Any]]:
    """A list or `a|b` is a sweep's values, unless the option takes it whole."""
    kind, whole = class_of(spec), set()
    for key, value in spec.options.items():
        if several_values(value) is None:
            continue
        with suppress(ValidationError, KeyError):
            only: Any = {"value": (kind.model_fields[option_name(kind, key)].annotation, ...)}
            create_model("Option", __base__=Options, **only).model_validate({"value": value})
            whole.add(key)
    return spec.swept(whole)


def option_name(kind: type[Head], key: str) -> str:
    """A config's keys are lower case, and a plug-in's options need not be."""
    names = {name.lower(): name for name in kind.model_fields}
    return key if key in kind.model_fields else names.get(key, key)


def build_head(spec: HeadSpec) -> Head:
    kind = class_of(spec)
    options = {option_name(kind, key): value for key, value in spec.options.items()}
    return kind.checked(options, f"Head '{spec.head}'")


def _own_loss_in_network(spec: MethodSpec, where: str) -> OwnLossNetwork:
    kind = class_of(HeadSpec.model_construct(head=spec.method, name=spec.label, code=spec.code))
    if not issubclass(kind, CustomLoss):
        raise InputError(
            f"{where} is a few-shot head. A network takes a function: a loss of alpha."
        )
    if taken := [key for key, value in spec if value and key in kind.model_fields]:
        raise InputError(f"{where}: the loss must rename its parameter '{taken[0]}': it is taken.")
    options = {option_name(kind, key): value for key, value in spec.options.items()}
    return OwnLossNetwork.of(kind, options, where)


def build_in_network(spec: MethodSpec) -> InNetwork:
    method, where = METHODS.get(spec.method), f"Method '{spec.method}'"
    if method and method.network:
        return method.network.checked(spec.options, where).with_head(method.head)
    if spec.code or ":" in spec.method or spec.method in _installed():
        return _own_loss_in_network(spec, where)
    raise unknown("method", spec.method, [name for name, x in METHODS.items() if x.network])
