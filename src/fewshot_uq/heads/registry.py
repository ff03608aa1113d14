"""Finding a head by name."""

from fewshot_uq.errors import InputError, suggestion
from fewshot_uq.heads.base import Head
from fewshot_uq.heads.edl import EDL
from fewshot_uq.heads.iedl import IEDL
from fewshot_uq.heads.spec import HeadSpec

BUILT_IN: dict[str, type[Head]] = {"edl": EDL, "iedl": IEDL}


def list_heads() -> list[str]:
    """The names that `--heads` takes."""
    return list(BUILT_IN)


def head_class(name: str) -> type[Head]:
    if name not in BUILT_IN:
        raise InputError(f"There is no head '{name}'. {suggestion(name, list_heads())}")
    return BUILT_IN[name]


def build_head(spec: HeadSpec) -> Head:
    return head_class(spec.head).checked(spec.options, f"Head '{spec.head}'")
