"""The optimisation loop: batches, gradients and Adam updates, with no file I/O."""

import functools
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import fields
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float32

from jaxfuse.errors import FusionWarning, require
from jaxfuse.execute.compiling import tuned_jit
from jaxfuse.execute.dispatch import CORES
from jaxfuse.methods.thermal.network import Parameters
from jaxfuse.pipeline.runner import in_parallel
from jaxfuse.training.augmentation import Example, TrainingPair, sample_example
from jaxfuse.training.config import Train, TrainingConfig
from jaxfuse.training.objective import LossWeights, compute_loss_terms

TERM_NAMES = [term.name for term in fields(LossWeights)]
# Training fails after this many consecutive steps without a finite gradient.
MAX_FAILED_STEPS = 20
# The learning rate is applied separately, as data, so that a sweep over it compiles once.
_OPTIMIZER = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.98))

Datasets = Mapping[str, Sequence[TrainingPair]]


class TrainingState(NamedTuple):
    """Everything that changes during training."""

    # The number of completed steps.
    step: int
    parameters: Parameters
    optimizer_state: Any
    # The batch mean of each term of `TERM_NAMES`. Rows from `step` on are undefined.
    losses: Float32[np.ndarray, "step_count term_count"]
    # The number of examples that were dropped for a non-finite loss or gradient.
    dropped_count: int


def init_state(parameters: Parameters, step_count: int) -> TrainingState:
    """Create the state before the first step.

    Args:
        parameters: The initial parameters.
        step_count: The length of the run.

    Returns:
        The state, with zero Adam moments.
    """
    losses = np.full((step_count, len(TERM_NAMES)), np.nan, np.float32)
    return TrainingState(0, parameters, _OPTIMIZER.init(ravel_pytree(parameters)[0]), losses, 0)


def compute_learning_rates(train: Train) -> Float32[np.ndarray, " step_count"]:
    """Evaluate the warm-up and cosine schedule.

    Args:
        train: The peak learning rate and the step counts.

    Returns:
        The learning rate of each step. The schedule's zero endpoints are excluded.
    """
    warmup_steps = min(train.warmup_steps, train.steps // 2)
    schedule = optax.warmup_cosine_decay_schedule(
        0.0, train.learning_rate, warmup_steps, train.steps + 1
    )
    return np.asarray(schedule(jnp.arange(1, train.steps + 1, dtype=jnp.float32)), np.float32)


def sample_batch(config: TrainingConfig, datasets: Datasets, step: int) -> list[Example]:
    """Draw the examples of one step. Each depends only on the seed, the step and its index.

    Args:
        config: The seed, batch size and sampling weights.
        datasets: The pairs of each data set that has a positive weight.
        step: The zero-based step.

    Returns:
        `train.batch_size` augmented examples.
    """
    names, probabilities = zip(*config.probabilities.items(), strict=True)
    examples = []
    for index in range(config.train.batch_size):
        rng = np.random.default_rng([config.seed, step, index])
        pairs = datasets[names[rng.choice(len(names), p=probabilities)]]
        examples.append(sample_example(pairs[int(rng.integers(len(pairs)))], rng))
    return examples


def iterate_steps(
    config: TrainingConfig,
    datasets: Datasets,
    state: TrainingState,
    *,
    vectorize: bool | None = None,
) -> Generator[TrainingState, None, None]:
    """Train from `state.step` to `config.train.steps`.

    Args:
        config: The settings. `data` and `input` are not used.
        datasets: The pairs of each data set that has a positive weight.
        state: The result of `init_state`, or a state that was yielded earlier.
        vectorize: Whether to `vmap` the batch, rather than give each example a thread. By
            default, true on an accelerator.

    Yields:
        The state after each step.

    Raises:
        InputError: No example of the last `MAX_FAILED_STEPS` steps had a finite gradient.
    """
    vectorize = jax.default_backend() != "cpu" if vectorize is None else vectorize
    compute_gradient = _compile_gradient(compute_loss_terms, vectorize)
    weights = np.array([getattr(config.loss, name) for name in TERM_NAMES], np.float32)
    learning_rates, steps = compute_learning_rates(config.train), config.train.steps
    start, parameters, optimizer_state, losses, dropped_count = state
    losses = losses.copy()

    def load_batch(step: int) -> Any:
        examples = sample_batch(config, datasets, step)
        return jax.device_put(_stack_trees(examples)) if vectorize else examples

    def evaluate_example(example: Example) -> Any:
        return jax.device_get(compute_gradient(parameters, weights, example))

    batches = in_parallel(load_batch, range(start, steps), min(CORES, 8) if vectorize else 1)
    with closing(batches), ThreadPoolExecutor(CORES) as pool:
        for step, batch in enumerate(batches, start):
            if vectorize:
                gradients, terms = compute_gradient(parameters, weights, batch)
            else:
                # The first batch is sequential, or every thread would compile the gradient.
                results = (map if step == start else pool.map)(evaluate_example, batch)
                gradients, terms = _stack_trees(list(results))
            parameters, optimizer_state, statistics = _apply_gradients(
                parameters, optimizer_state, gradients, terms, learning_rates[step]
            )
            losses[step], finite_count = jax.device_get(statistics)
            dropped_count += config.train.batch_size - int(finite_count)
            if step + 1 >= min(MAX_FAILED_STEPS, steps):
                require(
                    np.isfinite(losses[: step + 1][-MAX_FAILED_STEPS:]).any(),
                    f"training diverged: no gradient is finite at step {step + 1}; "
                    f"lower train.learning_rate from {config.train.learning_rate}",
                )
            yield TrainingState(step + 1, parameters, optimizer_state, losses, dropped_count)
    if dropped_count:
        message = (
            f"dropped {dropped_count} of {steps * config.train.batch_size} examples, "
            "whose loss or gradient was not finite"
        )
        warnings.warn(message, FusionWarning, stacklevel=2)


def _stack_trees(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


@functools.cache
def _compile_gradient(objective: Callable[..., dict[str, Array]], vectorize: bool) -> Any:
    """Return `(parameters, weights, example or batch) -> (flat gradient, loss terms)`."""

    def compute_loss(parameters: Parameters, weights: Array, example: Example) -> Any:
        named_terms = objective(parameters, example)
        terms = jnp.stack([named_terms[name] for name in TERM_NAMES])
        return (weights * terms).sum(), terms

    def compute_gradient(parameters: Parameters, weights: Array, example: Example) -> Any:
        # A GPU's default, TF32, is too coarse for variances that are differences of moments.
        with jax.default_matmul_precision("highest"):
            gradient, terms = jax.grad(compute_loss, has_aux=True)(parameters, weights, example)
        return ravel_pytree(gradient)[0], terms

    if vectorize:
        return tuned_jit(jax.vmap(compute_gradient, in_axes=(None, None, 0)))
    return tuned_jit(compute_gradient, one_core=True)


@jax.jit
def _apply_gradients(
    parameters: Parameters,
    optimizer_state: Any,
    gradients: Float32[ArrayLike, "batch_size parameter_count"],
    terms: Float32[ArrayLike, "batch_size term_count"],
    learning_rate: Float32[ArrayLike, ""],
) -> tuple[Parameters, Any, tuple[Float32[Array, " term_count"], Float32[Array, ""]]]:
    """Apply the finite examples' mean gradient; also return their mean terms and their count."""
    is_finite = jnp.isfinite(jnp.linalg.norm(gradients, axis=1) + jnp.sum(terms, axis=1))[:, None]
    finite_count = is_finite.sum().astype(jnp.float32)
    gradient = jnp.where(is_finite, gradients, 0).sum(axis=0) / jnp.maximum(finite_count, 1)
    mean_terms = jnp.where(is_finite, terms, 0).sum(axis=0) / finite_count
    with jax.numpy_dtype_promotion("standard"):  # Adam raises a float to an int32 power.
        direction, optimizer_state = _OPTIMIZER.update(gradient, optimizer_state)
    vector, unravel = ravel_pytree(parameters)
    return unravel(vector - learning_rate * direction), optimizer_state, (mean_terms, finite_count)
