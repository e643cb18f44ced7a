"""The paper's method with the penalty ½λ‖γ‖²."""

from dataclasses import dataclass
from typing import Any

from jax.tree_util import Partial

from jaxfuse.core.lasso import Solution
from jaxfuse.core.ridge import ridge
from jaxfuse.methods.paper.method import Penalised
from jaxfuse.methods.paper.model import Coder, Target, without_iterations


@dataclass
class L2(Penalised):
    name: str = "l2"

    def penalty(self) -> Partial:
        return Partial(_equation_16, self.lam)


def _equation_16(lam: Any, coder: Coder, target: Target) -> Solution:
    return without_iterations(ridge(target.patches, coder.basis, lam, target.weights))
