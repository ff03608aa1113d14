"""Ranking the images whose top probability has been rounded to 1."""

from typing import Any


def without_rounding_ties(certainty: dict[str, Any]) -> dict[str, Any]:
    """Signed scores, as tensors or arrays, with each `max_prob` of 1 raised in order of entropy."""
    if not {"max_prob", "entropy"} <= certainty.keys():
        return certainty
    top = certainty["max_prob"]
    # The root keeps apart entropies that are far too small to show in a sum with 1.
    bonus = 1 / (1 + abs(certainty["entropy"]) ** 0.01)
    is_rounded = top == 1
    return certainty | {"max_prob": top + is_rounded * bonus}
