from pydantic import NonNegativeFloat
from torch import Tensor

from fewshot_uq.dirichlet.losses import iedl_loss
from fewshot_uq.heads.evidential import EvidentialHead
from fewshot_uq.solvers.problem import KernelLoss


class IEDL(EvidentialHead):
    """Fisher-information-based EDL (Deng et al. 2023)."""

    lambda1: NonNegativeFloat | None = None

    def _lambda1(self, n_way: int) -> float:
        published = 0.1 if n_way <= 5 else 0.01
        return published if self.lambda1 is None else self.lambda1

    def loss(self, alpha: Tensor, labels: Tensor, kl_weight: float) -> Tensor:
        return iedl_loss(alpha, labels, lambda1=self._lambda1(alpha.shape[-1]), kl_weight=kl_weight)

    def kernel_loss(self, n_way: int) -> KernelLoss:
        return KernelLoss(fisher_weights=True, lambda1=self._lambda1(n_way))
