"""The numbers that steer L-BFGS, which every engine reads."""

from typing import NamedTuple


class Wolfe(NamedTuple):
    """The line search's conditions, as in torch.optim.LBFGS."""

    sufficient_decrease: float = 1e-4
    flattening: float = 0.9


WOLFE = Wolfe()


class Schedule(NamedTuple):
    """A run that is stopped: one stage per KL weight, with the history kept between stages."""

    group_size: int = 10  # consecutive episodes that share one run; it changes the figures
    kl_weights: tuple[float, ...] = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
    max_iterations: int = 10  # per stage
    max_evaluations: int = 12  # per stage
    history: int = 20
    least_curvature: float = 1e-10  # of a move that the history keeps
    gradient_tolerance: float = 1e-5  # on the largest entry of the weights' gradient
    change_tolerance: float = 1e-9  # on the change of the loss, and of the logits


PAPER = Schedule()


class Convergence(NamedTuple):
    """A run of one episode alone, until the penalty's gradient cancels the loss's."""

    kl_weight: float = PAPER.kl_weights[-1]
    tolerance: float = 1e-3  # on their sum, relative to the loss's gradient
    span_tolerance: float = 1e-2  # and relative to that part of it which the weights can move
    max_iterations: int = 1000
    max_evaluations: int = 25  # per line search
    history: int = 10


CONVERGED = Convergence()
# Of a loss in float32. Near the minimum it hides a step's gain, and the slopes must judge alone.
FLOAT32_ROUNDING = 1e-5
