"""The strong-Wolfe line search, making the decisions that torch.optim.LBFGS makes."""

import math
from typing import NamedTuple

import numpy as np

from fewshot_uq.compiled import loop, scalar
from fewshot_uq.solvers.kernel.evidence import Workspace
from fewshot_uq.solvers.kernel.linear import add_scaled, dot, moves
from fewshot_uq.solvers.kernel.losses import mean_loss
from fewshot_uq.solvers.kernel.settings import CURVATURE, SUFFICIENT_DECREASE, KernelLoss


class Point(NamedTuple):
    step: float
    value: float
    slope: float


class Line(NamedTuple):
    """The loss along logits + step x direction. Arrays have shape (N, R)."""

    loss: KernelLoss
    kl_weight: float
    y: np.ndarray
    logits: np.ndarray
    direction: np.ndarray
    trial: np.ndarray  # logits at the point last evaluated
    gradient: np.ndarray  # d loss / d logits there
    work: Workspace
    penalty: np.ndarray  # the penalty along the line, a quadratic: value, slope and curvature at 0


@loop
def evaluate(line: Line, step: float) -> Point:
    add_scaled(line.logits, step, line.direction, line.trial)
    value = mean_loss(line.loss, line.kl_weight, line.trial, line.y, line.work, line.gradient)
    base, slope, curvature = line.penalty[0], line.penalty[1], line.penalty[2]
    value += base + step * (slope + 0.5 * step * curvature)
    return Point(step, value, dot(line.gradient, line.direction) + slope + step * curvature)


@scalar
def _cubic_minimum(a: Point, b: Point, lowest: float, highest: float) -> float:
    """Where the cubic through two points is least, within bounds."""
    left, right = (a, b) if a.step <= b.step else (b, a)
    d1 = left.slope + right.slope - 3 * (left.value - right.value) / (left.step - right.step)
    discriminant = d1 * d1 - left.slope * right.slope
    if not discriminant >= 0:
        return (lowest + highest) / 2
    d2 = math.sqrt(discriminant)
    share = (right.slope + d2 - d1) / (right.slope - left.slope + 2 * d2)
    step = right.step - (right.step - left.step) * share
    return (lowest + highest) / 2 if math.isnan(step) else min(max(step, lowest), highest)


@scalar
def _decreases(start: Point, point: Point) -> bool:
    return point.value <= start.value + SUFFICIENT_DECREASE * point.step * start.slope


@scalar
def _flattens(start: Point, point: Point) -> bool:
    return abs(point.slope) <= -CURVATURE * start.slope


@scalar
def _by_value(a: Point, b: Point) -> tuple[Point, Point]:
    return (b, a) if b.value < a.value else (a, b)


@loop
def search(
    line: Line, start: Point, step: float, budget: int, tolerance: float
) -> tuple[Point, int]:
    """The point accepted and the evaluations counted, at most `budget` + 1.

    On return `line.trial` and `line.gradient` belong to that point.
    """
    previous, latest, used = start, evaluate(line, step), 0
    while used < budget:  # lengthen the step until a minimum is enclosed
        if not _decreases(start, latest) or (used > 1 and latest.value >= previous.value):
            break
        if _flattens(start, latest):
            return latest, used + 1
        if latest.slope >= 0:
            break
        shortest = latest.step + 0.01 * (latest.step - previous.step)
        step = _cubic_minimum(previous, latest, shortest, 10 * latest.step)
        previous, latest, used = latest, evaluate(line, step), used + 1
    low, high = _by_value(start if used == budget else previous, latest)

    was_crowded = False
    while used < budget and moves(line.direction, high.step - low.step, tolerance):
        left, right = min(low.step, high.step), max(low.step, high.step)
        step, margin = _cubic_minimum(low, high, left, right), 0.1 * (right - left)
        is_crowded = min(right - step, step - left) < margin
        if is_crowded and (was_crowded or step >= right or step <= left):
            step = right - margin if right - step < step - left else left + margin
            is_crowded = False
        latest, used, was_crowded = evaluate(line, step), used + 1, is_crowded
        if not _decreases(start, latest) or latest.value >= low.value:
            low, high = _by_value(low, latest)
        elif _flattens(start, latest):
            return latest, used + 1
        elif latest.slope * (high.step - low.step) >= 0:
            low, high = latest, low
        else:
            low = latest
    if low.step != latest.step:
        evaluate(line, low.step)
    return low, used + 1
