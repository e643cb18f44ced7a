"""The settings of a training run. docs/training.md describes each key."""

import math
from dataclasses import dataclass, field

from jaxfuse.errors import require, require_between, require_positive
from jaxfuse.images.settings import Input
from jaxfuse.settings.run import Data
from jaxfuse.training.objective import LossWeights


@dataclass
class Train:
    """The `train.` keys: initialisation, optimiser schedule and resource limits."""

    # "random", "shipped", or the path of a checkpoint.
    init: str = "random"
    steps: int = 7000
    batch_size: int = 4
    # The peak of the schedule: a linear warm-up, then a cosine decay to zero.
    learning_rate: float = 1e-2
    # Limited to half of `steps`.
    warmup_steps: int = 50
    # The interval between writes of the state file.
    save_seconds: float = 30.0
    # Larger pairs are downscaled to this area, and larger data sets subsampled to this count.
    max_pixels: int = 768 * 576
    max_pairs: int = 300

    def __post_init__(self) -> None:
        require(self.init, "train.init must be random, shipped or the path of a checkpoint")
        require_between("train.steps", self.steps, 1, 10**6)
        require_between("train.batch_size", self.batch_size, 1, 1024)
        require_positive("train.learning_rate", self.learning_rate)
        require_between("train.warmup_steps", self.warmup_steps, 0, 10**6)
        require_between("train.save_seconds", self.save_seconds, 0, 10**6)
        require_between("train.max_pixels", self.max_pixels, 64 * 64, 10**9)
        require_between("train.max_pairs", self.max_pairs, 1, 10**9)


@dataclass
class TrainingConfig:
    """All settings of `jaxfuse train`. The data sets' defaults are in conf/train.yaml."""

    seed: int = 0
    train: Train = field(default_factory=Train)
    loss: LossWeights = field(default_factory=LossWeights)
    # The relative probability of drawing an example from each data set. Zero omits a data set.
    sampling: dict[str, float] = field(default_factory=dict)
    data: dict[str, Data] = field(default_factory=dict)
    input: Input = field(default_factory=Input)

    def __post_init__(self) -> None:
        require_between("seed", self.seed, 0, 2**31 - 1)
        for group, weights in (("loss", vars(self.loss)), ("sampling", self.sampling)):
            for name, weight in weights.items():
                require_between(f"{group}.{name}", weight, 0, 10**6)
            require(any(weights.values()), f"at least one {group} weight must be positive")
        for name in self.data:
            require(name in self.sampling, f"data.{name} needs a weight: add +sampling.{name}=1")

    @property
    def probabilities(self) -> dict[str, float]:
        """The positive sampling weights, normalised and sorted by data set name."""
        total = math.fsum(self.sampling.values())
        return {name: weight / total for name, weight in sorted(self.sampling.items()) if weight}
