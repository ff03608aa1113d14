"""Ordering a formula's work into loops over the classes."""

from typing import NamedTuple

from fewshot_uq.tracing.graph import REDUCTIONS, Formula, Value, in_order

_LONGEST_LOOP = 30  # operations: a processor overlaps the turns of a short loop, not of a long one


class Pass(NamedTuple):
    before: list[Value]  # the row's own values, computed ahead of the loop
    inside: list[Value]  # values by class
    reductions: list[Value]


def plan_passes(formula: Formula) -> list[Pass]:
    """Each value is computed in the first pass that needs it. The last has no reductions."""
    outputs, level = [*formula.by_row, *formula.by_class], dict[Value, int]()
    for value in in_order(outputs):
        level[value] = max(map(level.__getitem__, value.inputs), default=0)
        level[value] += value.operation in REDUCTIONS
    passes, known, last = [], set[Value](), max(level.values()) + 1
    for n in range(1, last + 1):
        reductions = [x for x in level if x.operation in REDUCTIONS and level[x] == n]
        new = in_order([x.inputs[0] for x in reductions] if n < last else outputs, known)
        before, inside = ([x for x in new if x.by_class == by_class] for by_class in (False, True))
        starts = range(0, max(1, len(inside)), _LONGEST_LOOP)
        loops = [Pass([], inside[i : i + _LONGEST_LOOP], []) for i in starts]
        loops[0].before.extend(before)
        loops[-1].reductions.extend(reductions)
        passes += loops
        known.update(new, reductions)
    return passes


def kept_values(formula: Formula, passes: list[Pass]) -> dict[Value, int]:
    """A place in scratch for each value by class that a later pass reads."""
    kept: dict[Value, int] = {}
    for one in passes:
        read = [x for value in one.inside + one.reductions for x in value.inputs]
        if one is passes[-1]:
            read += formula.by_class
        for x in read:
            if x.by_class and x.inputs and x not in one.inside:
                kept.setdefault(x, len(kept))
    return kept
