"""The numbers that steer L-BFGS. Both solvers read them; the kernel compiles them in."""

from typing import NamedTuple

# torch.optim.LBFGS's constants, which the published protocol inherits.
SUFFICIENT_DECREASE = 1e-4
CURVATURE = 0.9
SMALLEST_CURVATURE = 1e-10


class Schedule(NamedTuple):
    """A run that is stopped: one stage per KL weight, with the history kept between stages."""

    group_size: int = 10  # consecutive episodes that share one run; it changes the figures
    kl_weights: tuple[float, ...] = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
    max_iterations: int = 10  # per stage
    max_evaluations: int = 12  # per stage
    history: int = 20
    gradient_tolerance: float = 1e-5  # on the largest entry of the weights' gradient
    change_tolerance: float = 1e-9  # on the change of the loss, and of the logits


PAPER = Schedule()


class Convergence(NamedTuple):
    """A run of one episode alone, until the penalty's gradient cancels the loss's."""

    kl_weight: float = PAPER.kl_weights[-1]
    tolerance: float = 1e-3  # on their sum, relative to the loss's gradient
    max_iterations: int = 1000
    max_evaluations: int = 25  # per line search
    history: int = 10


CONVERGED = Convergence()

SOFTPLUS, EXP, RELU, DENSITY = range(4)
SQUARED_ERROR, RELAXED_ERROR, FORWARD_KL, REVERSE_KL, CROSS_ENTROPY = range(5)
LARGEST_EXPONENT = 25.0  # while fitting, so that a line search's wildest trial stays finite


class KernelLoss(NamedTuple):
    """A built-in loss, as the numbers that the compiled kernel reads."""

    risk: int = SQUARED_ERROR
    evidence: int = SOFTPLUS
    prior_weight: float = 1.0  # alpha = evidence + prior_weight
    separation: float = 0.0  # DENSITY: class k's Gaussian lies this far along axis k
    log_peak: float = 0.0  # DENSITY: the log of the evidence at its centre

    fisher_weights: bool = False
    lambda1: float = 0.0
    has_kl_regularizer: bool = True
    kappa: float = 1.0

    true_target: float = 1.0  # the two KL risks: the target's alpha, which is 1 on OOD rows
    other_target: float = 1.0
    inside_weight: float = 1.0
    outside_weight: float = 1.0
