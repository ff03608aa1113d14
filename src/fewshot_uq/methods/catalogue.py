"""Every method's name and title, and where its classes are. These load, with torch, when used."""

import importlib.metadata
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from fewshot_uq.config.specs import MethodSpec
from fewshot_uq.runtime.errors import unknown

if TYPE_CHECKING:
    from fewshot_uq.methods.base import Head
    from fewshot_uq.methods.network import InNetwork

ENTRY_POINT_GROUP = "fewshot_uq.heads"


class Method(NamedTuple):
    title: str  # in tables and legends
    head_at: str  # `file:Class` in this folder, like the next
    network_at: str | None = None
    revision: int = 1  # raised when the head's figures move, so old and new never share a folder

    @property
    def head(self) -> "type[Head]":
        return resolve_name(f"{__package__}.{self.head_at}")

    @property
    def network(self) -> "type[InNetwork] | None":
        return resolve_name(f"{__package__}.{self.network_at}") if self.network_at else None


METHODS = {
    "edl": Method("EDL", "edl:EDL", "edl:EDLNetwork"),
    "iedl": Method("I-EDL", "iedl:IEDL", "iedl:IEDLNetwork"),
    "iedl-weights": Method("I-EDL, weights only", "iedl:IEDLWeightsOnly"),
    "iedl-logdet": Method("I-EDL, log-det only", "iedl:IEDLLogdetOnly"),
    "redl": Method("R-EDL", "redl:REDL", "redl:REDLNetwork"),
    "reedl": Method("Re-EDL", "redl:ReEDL", "redl:ReEDLNetwork", revision=2),
    "kl-pn": Method(
        "KL-PN", "prior_network:ForwardPriorNetwork", "prior_network:WholeForwardPriorNetwork"
    ),
    "rkl-pn": Method(
        "RKL-PN", "prior_network:ReversePriorNetwork", "prior_network:WholeReversePriorNetwork"
    ),
    "postnet": Method("PostNet", "postnet:PostNet", "postnet:PosteriorNetwork"),
    "softmax": Method("Softmax", "softmax:Softmax", "softmax:SoftmaxNetwork"),
    "prototype": Method("Prototype", "prototype:Prototype"),
    "protonet": Method("ProtoNet", "protonet:ProtoNet"),
    "dropout": Method("MC Dropout", "dropout:Dropout", "dropout:DropoutNetwork"),
    "ensemble": Method("Ensemble", "ensemble:Ensemble"),
    "density": Method("Density", "density:Density"),
    "density-auto": Method("Density-auto", "density_auto:DensityAuto"),
    "knn": Method("k-NN", "knn:NearestNeighbors"),
    "gp": Method("GP", "gp:GaussianProcess"),
    "mahalanobis": Method("Mahalanobis", "mahalanobis:Mahalanobis"),
    "metaqda": Method("MetaQDA", "metaqda:MetaQDA"),
    "meta-density": Method("Meta-density", "meta_density:MetaDensity"),
    "zero-shot": Method("Zero-shot", "zero_shot:ZeroShot"),
    "tip-adapter": Method("Tip-Adapter", "tip_adapter:TipAdapter"),
    "gda": Method("GDA", "gda:GDA"),
    "finetune": Method("Fine-tuning", "finetune:FineTune"),
    "maml": Method("MAML", "maml:MAML"),
    "tim": Method("TIM", "tim:TIM"),
    "pt-map": Method("PT-MAP", "pt_map:PTMAP"),
    "oslo": Method("OSLO", "oslo:OSLO"),
}


def installed_heads() -> dict[str, str]:
    """Each one's `package:name`."""
    points = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
    return {point.name: point.value for point in points}


def list_heads() -> list[str]:
    """The names that `--heads` takes."""
    return list(METHODS | installed_heads())


def check_head(name: str) -> None:
    if not (name in METHODS or ":" in name or name in installed_heads()):
        raise unknown("head", name, list_heads())


def check_method(spec: MethodSpec) -> None:
    """Of a whole network."""
    name = spec.method
    built_in = [key for key, method in METHODS.items() if method.network_at]
    if not (name in built_in or spec.code or ":" in name or name in installed_heads()):
        raise unknown("method", name, built_in)
