"""The paper's method with the penalty λ‖γ‖₁."""

from dataclasses import dataclass
from typing import Any

from jax.tree_util import Partial

from jaxfuse.core.lasso import Solution, lasso
from jaxfuse.methods.paper.method import Penalised
from jaxfuse.methods.paper.model import Coder, Target


@dataclass
class L1(Penalised):
    name: str = "l1"

    def penalty(self) -> Partial:
        return Partial(_equation_13, self.lam)


def _equation_13(lam: Any, coder: Coder, target: Target) -> Solution:
    limits = coder.tolerance, coder.max_steps
    return lasso(target.patches, coder.basis, lam, *limits, target.weights, target.guess)
