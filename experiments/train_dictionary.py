"""Train the dictionary through the whole `l1` fusion: `python -m experiments.train_dictionary`.

It needs JAXFUSE_DATA, and writes results/trained_dictionary.md.
"""

import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from tqdm import trange

import jaxfuse
from experiments.inputs import VIFB, data_folder, read_pairs
from jaxfuse import losses
from jaxfuse.reports.formats import Cell, Number, Table, to_markdown
from jaxfuse.reports.significance import paired_difference

TUNING = {
    ("tno21/IR*", "tno21/VIS*"): 1,
    ("roadscene/cropinfrared/*", "roadscene/crop_LR_visible/*"): 1,
    ("people/msrs_tune/ir/*", "people/msrs_tune/vi/*"): 6,
}
# Sparse enough for the dictionary to matter. One λ serves both the coding and the fusion.
LAM = 0.02
STEPS, BATCH, CROP, RATE = 400, 8, 32, 0.004
# About what the losses fall by when λ is lowered until there are e times as many nonzeros.
PRICE = 0.15
KEYS = ["qabf", "ssim", "vif", "qcb"]
INTRODUCTION = f"""# A dictionary trained end to end

Made by `python -m experiments.train_dictionary`.

The paper's learner makes 256 atoms from tno21, RoadScene and a sixth of msrs_tune. Adam then moves
them for {STEPS} steps, through the whole `l1` fusion of {BATCH} random {CROP}×{CROP} crops of those
pairs, to lower `losses.qabf` + `losses.ssim` + {PRICE} log(a smooth count of nonzeros). Atoms keep
zero mean and unit norm. Without the last term, training buys quality with denser codes, and loses
at equal sparsity; that was seen on VIFB, and the term added once, with no search.

The scores are means over VIFB's 21 pairs, in grey, which is not among the training data. One λ
serves the coding and the fusion. It is {LAM} for the paper's learner, and is set for each other
dictionary so that the fused codes on VIFB have as many nonzeros.
† marks a score that was trained for.

"""


def fuse(ir: jax.Array, vis: jax.Array, atoms: jax.Array, lam: float) -> jaxfuse.Fused:
    return jaxfuse.fuse(ir, vis, method="l1", dictionary=atoms, coding_lam=lam, lam=lam, parts=True)


def train(atoms: np.ndarray, pairs: Sequence[np.ndarray], steps: int = STEPS) -> np.ndarray:
    adam, random = optax.adam(optax.cosine_decay_schedule(RATE, steps)), np.random.default_rng(0)

    def constrained(free: jax.Array) -> jax.Array:
        centred = free - free.mean(0, keepdims=True)
        return centred / jnp.linalg.norm(centred, axis=0, keepdims=True)

    def loss(free: jax.Array, crops: jax.Array) -> jax.Array:
        fused = jax.vmap(lambda pair: fuse(*pair, constrained(free), LAM))(crops)
        images = *(crops.swapaxes(0, 1).astype(jnp.float32) / 255), fused.picture
        sizes = jnp.abs(fused.fused_codes)
        nonzeros = (sizes / (sizes + LAM / 4)).sum(-1).mean()
        return (losses.qabf(*images) + losses.ssim(*images)).mean() + PRICE * jnp.log(nonzeros)

    @jax.jit
    def step(free: jax.Array, state: optax.OptState, crops: jax.Array) -> tuple:
        update, state = adam.update(jax.grad(loss)(free, crops), state)
        return constrained(free + update), state

    def crop() -> np.ndarray:
        pair = pairs[random.integers(len(pairs))]
        top, left = (random.integers(side - CROP) for side in pair.shape[1:])
        return pair[:, top : top + CROP, left : left + CROP]

    state = adam.init(atoms)
    for _ in trange(steps, desc="training"):
        atoms, state = step(atoms, state, np.stack([crop() for _ in range(BATCH)]))
        atoms.block_until_ready()
    return np.asarray(atoms)


def evaluate(atoms: np.ndarray, lam: float, pairs: Sequence[np.ndarray]) -> dict[str, dict]:
    """Each measure by pair."""
    rows = []
    for pair in pairs:
        fused = fuse(*pair, atoms, lam)
        scores = jaxfuse.metrics.Scorer(*pair).score(fused.picture, KEYS)
        rows.append(scores | {"nonzeros": float(fused.nonzeros.mean())})
    return {key: dict(enumerate(row[key] for row in rows)) for key in rows[0]}


def at_sparsity(measure: Callable[[float], dict], nonzeros: float) -> tuple[float, dict]:
    """The λ that gives so many nonzeros within 1%, by secants in logarithms, and its measures."""
    lam, slope, before = LAM, -1.0, None
    while True:
        found = measure(lam)
        excess = np.log(statistics.fmean(found["nonzeros"].values()) / nonzeros)
        if abs(excess) < 0.01:
            return lam, found
        if before:
            slope = (excess - before[1]) / np.log(lam / before[0])
        before, lam = (lam, excess), float(lam * np.exp(-excess / slope))


def compare(dictionaries: dict[str, np.ndarray], pairs: Sequence[np.ndarray]) -> Table:
    """The first dictionary sets the sparsity, and the last is the trained one."""
    (first, atoms), *others = dictionaries.items()
    results = {first: (LAM, baseline := evaluate(atoms, LAM, pairs))}
    nonzeros = statistics.fmean(baseline["nonzeros"].values())
    for name, atoms in others:
        results[name] = at_sparsity(lambda lam, d=atoms: evaluate(d, lam, pairs), nonzeros)
    lines: list[list[Cell]] = []
    for name, (lam, found) in results.items():
        means = {key: statistics.fmean(values.values()) for key, values in found.items()}
        trained = name == others[-1][0]
        scores = [Number(means[key], flagged=trained and key in KEYS[:2]) for key in KEYS]
        gain, interval, _ = paired_difference(found["qabf"], baseline["qabf"]) or (0, None, None)
        change = None if name == first else Number(gain, interval=interval, signed=True)
        lines.append([name, Number(lam), Number(means["nonzeros"], 2), *scores, change])
    labels = [jaxfuse.metrics.METRICS[key].label for key in KEYS]
    header = ["dictionary", "λ", "nonzeros", *labels, "Q^AB/F gain (paired 95% interval)"]
    return Table("At equal sparsity on VIFB", header, lines)


def main() -> None:
    root = data_folder()
    tuning = [pair for names, step in TUNING.items() for pair in read_pairs(root, names)[::step]]
    learned = jaxfuse.learn_dictionary(image for pair in tuning for image in pair)
    dictionaries = {
        "the paper's learner": learned,
        "DCT": jaxfuse.learn_dictionary(tuning[0], dictionary_learner="dct"),
        "trained end to end": train(learned, tuning),
    }
    table = to_markdown(compare(dictionaries, read_pairs(root, VIFB)))
    Path("results/trained_dictionary.md").write_text(INTRODUCTION + table, encoding="utf-8")
    print(table)


if __name__ == "__main__":
    main()
