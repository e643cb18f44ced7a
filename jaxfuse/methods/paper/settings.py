"""The settings that `l1`, `l2` and `l0` share: patches, coding and the dictionary."""

from dataclasses import dataclass, field

from jaxfuse.errors import require, require_between, require_one_of, require_positive

MAX_PATCH_SIZE = 32
MAX_ATOMS = 4096
MAX_NONZEROS = 64
# Of eq. 13 and 16.
FUSION_LAM = 0.0003
LEARNERS = ("online", "mod", "ksvd", "dct", "patches")


@dataclass
class Patch:
    size: int = 8
    stride: int = 4

    def __post_init__(self) -> None:
        require_between("patch.size", self.size, 2, MAX_PATCH_SIZE)
        require(self.stride >= 1, f"patch.stride must be at least 1, not {self.stride}")
        require(
            self.stride <= self.size,
            f"patch.stride ({self.stride}) is above patch.size ({self.size}), "
            "so some pixels would lie in no patch",
        )


@dataclass
class Coding:
    """Eq. 3. The tolerance and the step limit also govern the fusion lasso of eq. 13."""

    lam: float = 0.003
    tolerance: float = 0.008
    max_steps: int = 4000
    chunk: int | None = None

    def __post_init__(self) -> None:
        require_positive("coding.lam", self.lam)
        require_positive("coding.tolerance", self.tolerance)
        require_between("coding.max_steps", self.max_steps, 1, 10**7)
        if self.chunk is not None:
            require_between("coding.chunk", self.chunk, 1, 2**20)


@dataclass
class Dictionary:
    """Eq. 4. With `path`, the dictionary is read from that file instead."""

    learner: str = "online"
    atoms: int = 256
    lam: float = 0.15
    batches: int = 30
    batch_size: int = 512
    # MOD and K-SVD pass over all the batches this often, coding with this many atoms.
    passes: int = 5
    nonzeros: int = 6
    path: str | None = None
    save: str | None = None

    def __post_init__(self) -> None:
        require_one_of("dictionary.learner", self.learner, LEARNERS)
        require_between("dictionary.atoms", self.atoms, 1, MAX_ATOMS)
        require_positive("dictionary.lam", self.lam)
        require_between("dictionary.batch_size", self.batch_size, 1, 2**14)
        require_between("dictionary.batches", self.batches, 1, 2**20 // self.batch_size)
        require_between("dictionary.passes", self.passes, 1, 1000)
        require_between("dictionary.nonzeros", self.nonzeros, 1, MAX_NONZEROS)

    @property
    def patches(self) -> int:
        """How many are drawn to learn from."""
        return max(self.batches * self.batch_size, self.atoms)


@dataclass
class Paper:
    patch: Patch = field(default_factory=Patch)
    coding: Coding = field(default_factory=Coding)
    dictionary: Dictionary = field(default_factory=Dictionary)
    seed: int = 0

    def __post_init__(self) -> None:
        require_between("seed", self.seed, 0, 2**31 - 1)
