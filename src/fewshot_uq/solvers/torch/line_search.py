"""The strong-Wolfe line search of torch.optim.LBFGS, for B independent problems.

A point is a tensor (3, B): its step length, loss and slope.
"""

import torch
from torch import Tensor

from fewshot_uq.solvers.protocols import WOLFE

STEP, VALUE, SLOPE = range(3)


def choose(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    """`torch.where` with the condition on the first axis."""
    return if_true.where(condition.reshape(-1, *[1] * (if_true.ndim - 1)), if_false)


def _cubic_minimum(a: Tensor, b: Tensor, lowest: Tensor, highest: Tensor) -> Tensor:
    """Where the cubic through two points is least, within bounds."""
    is_ordered = a[STEP] <= b[STEP]
    (x1, f1, g1), (x2, f2, g2) = a.where(is_ordered, b), b.where(is_ordered, a)
    d1 = g1 + g2 - 3 * (f1 - f2) / (x1 - x2)
    d2 = (d1 * d1 - g1 * g2).sqrt()
    step = x2 - (x2 - x1) * (g2 + d2 - d1) / (g2 - g1 + 2 * d2)
    return step.clamp(lowest, highest).where(~step.isnan(), (lowest + highest) / 2)


def _longer_step(previous: Tensor, latest: Tensor) -> Tensor:
    shortest = latest[STEP] + 0.01 * (latest[STEP] - previous[STEP])
    return _cubic_minimum(previous, latest, shortest, 10 * latest[STEP])


def _step_between(low: Tensor, high: Tensor, was_crowded: Tensor) -> tuple[Tensor, Tensor]:
    """A step inside the bracket, kept off its ends, and whether it is close to one."""
    left, right = low[STEP].minimum(high[STEP]), low[STEP].maximum(high[STEP])
    step, margin = _cubic_minimum(low, high, left, right), 0.1 * (right - left)
    is_crowded = (right - step).minimum(step - left) < margin
    is_moved = is_crowded & (was_crowded | (step >= right) | (step <= left))
    inset = (right - margin).where(right - step < step - left, left + margin)
    return inset.where(is_moved, step), is_crowded & ~is_moved


class Searches:
    """B searches, each at its own stage. No method makes the host wait for a GPU.

    `low` is the best point so far, and the one accepted once a search ends. Until a minimum is
    enclosed the step grows from it; after that, `high` is the bracket's other end.
    """

    def __init__(self, point: Tensor, gradient: Tensor) -> None:
        """All at rest at `point`, whose gradients are (B, ...)."""
        self.start = self.low = self.high = point
        self.start_gradient = self.low_gradient = gradient
        self.step = point[STEP]  # the next to try
        self.used = torch.zeros_like(self.step, dtype=torch.long)  # evaluations
        self.is_running = self.is_enclosed = self.was_crowded = self.used > 0

    def begin(self, which: Tensor, slope: Tensor, step: Tensor, noise: Tensor | int = 0) -> None:
        """From `low`, along a new line with this slope there. `step` is tried first.

        A loss may rise by `noise`, and still count as having fallen.
        """
        start = torch.stack([torch.zeros_like(slope), self.low[VALUE] + noise, slope])
        self.start = start.where(which, self.start)
        self.low = start.where(which, self.low)
        self.high = start.where(which, self.high)
        self.start_gradient = choose(which, self.low_gradient, self.start_gradient)
        self.step = step.where(which, self.step)
        self.used = self.used.masked_fill(which, 0)
        self.is_running = self.is_running | which
        self.is_enclosed = self.is_enclosed & ~which
        self.was_crowded = self.was_crowded & ~which

    def take(
        self, latest: Tensor, gradient: Tensor, budget: Tensor | int, narrowest: Tensor | float
    ) -> None:
        """Go on from the point at `step`. A search takes at most `budget` + 1 points."""
        start, low, high = self.start, self.low, self.high
        self.used = self.used + self.is_running
        is_last = self.used > budget
        enough = start[VALUE] + WOLFE.sufficient_decrease * self.step * start[SLOPE]
        must_improve = self.is_enclosed | (self.used > 2)
        is_good = (latest[VALUE] <= enough) & ~(must_improve & (latest[VALUE] >= low[VALUE]))
        is_done = is_good & (latest[SLOPE].abs() <= -WOLFE.flattening * start[SLOPE])
        passed_minimum = latest[SLOPE] * (high[STEP] - low[STEP]).where(self.is_enclosed, 1) >= 0
        longer = _longer_step(low, latest)

        # A search that runs out before enclosing anything takes the better of its start and end.
        gives_up = self.is_running & is_last & ~self.is_enclosed
        low = start.where(gives_up, low)
        low_gradient = choose(gives_up, self.start_gradient, self.low_gradient)
        is_open = is_good & (is_done | ~passed_minimum) & ~gives_up
        becomes_low = self.is_running & (is_open | (latest[VALUE] < low[VALUE]))
        self.high = low.where(becomes_low, latest).where(self.is_running & ~is_open, high)
        self.low = latest.where(becomes_low, low)
        self.low_gradient = choose(becomes_low, gradient, low_gradient)

        self.is_enclosed = self.is_enclosed | ~is_open
        is_narrow = self.is_enclosed & ((self.high[STEP] - self.low[STEP]).abs() < narrowest)
        self.is_running = self.is_running & ~(is_done | is_last | is_narrow)
        between, is_crowded = _step_between(self.low, self.high, self.was_crowded)
        self.step = between.where(self.is_enclosed, longer)
        self.was_crowded = is_crowded & self.is_enclosed
