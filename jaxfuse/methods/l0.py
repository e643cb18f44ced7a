"""The paper's method with at most so many atoms in each code, chosen greedily."""

from dataclasses import dataclass
from typing import ClassVar

from jax.tree_util import Partial

from jaxfuse.core.lasso import Solution
from jaxfuse.methods.paper.method import Sparse
from jaxfuse.methods.paper.model import Coder, Target, code
from jaxfuse.methods.paper.settings import MAX_NONZEROS


@dataclass
class L0(Sparse):
    name: str = "l0"
    nonzeros: int = 16

    ignores: ClassVar = ("coding.lam", "coding.tolerance", "coding.max_steps")

    def __post_init__(self) -> None:
        self._require_between("nonzeros", 1, MAX_NONZEROS)

    @property
    def most_atoms(self) -> int:
        return self.nonzeros

    def penalty(self) -> Partial:
        return Partial(_equation_12)


def _equation_12(coder: Coder, target: Target) -> Solution:
    return code(coder, target.patches)
