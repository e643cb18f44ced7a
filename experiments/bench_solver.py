"""The solvers and dictionary learning, against SPAMS and other lasso solvers."""

import operator
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import spams

from experiments import spams_fusion
from experiments.inputs import PAIRS, centred_patches, grey_pair, unit_stack
from experiments.spams_fusion import BATCHES
from experiments.timing import best_time, compile_time, peer_time
from jaxfuse import sparse_code
from jaxfuse.core.omp import omp
from jaxfuse.execute.dispatch import dispatch
from jaxfuse.execute.host import Host
from jaxfuse.methods.l0 import L0
from jaxfuse.methods.paper.learning import learn_dictionary, learn_from_patches, training_patches
from jaxfuse.methods.paper.settings import Coding, Dictionary, Paper, Patch

PRECISIONS = ("float32", "float64")


def objective(patches: np.ndarray, dictionary: np.ndarray, codes: np.ndarray, lam: float) -> float:
    codes = np.float64(codes)
    return 0.5 * ((patches - codes @ dictionary.T) ** 2).sum() + lam * np.abs(codes).sum()


def _problem(name: str, size: int = 8, atoms: int = 256) -> tuple[np.ndarray, np.ndarray]:
    pair = grey_pair(name)
    dictionary = learn_dictionary(
        unit_stack(pair), Paper(Patch(size), dictionary=Dictionary(atoms=atoms)), Host()
    )
    return centred_patches(pair, size), dictionary


def _spams_at_its_best(
    solve: Callable[[np.ndarray], object], cost: Callable[[np.ndarray], float], patches: np.ndarray
) -> tuple[float, str, float]:
    """Seconds and name of the faster precision that is accurate, and the float64 cost."""
    runs = {p: peer_time(partial(solve, patches.astype(p))) for p in PRECISIONS}
    costs = {precision: cost(codes.toarray().T) for precision, (_, codes) in runs.items()}
    seconds, precision = min((runs[p][0], p) for p in runs if costs[p] <= costs["float64"] * 1.001)
    return seconds, precision, costs["float64"]


def _lasso_row(
    work: str, patches: np.ndarray, dictionary: np.ndarray, lam: float, target: float | None = None
) -> dict:
    cost = partial(objective, patches, dictionary, lam=lam)
    solve = partial(spams_fusion.lasso, dictionary=dictionary, lam=lam)
    theirs, precision, optimum = _spams_at_its_best(solve, cost, patches)
    ours = partial(sparse_code, patches, dictionary, lam)
    compiling, solved = compile_time(ours), ours()
    excess, short = cost(solved.codes) / optimum - 1, (~solved.converged).sum()
    return {
        "work": f"sparse_code, {work}, {len(patches)} patches, λ = {lam}",
        "ours": best_time(ours, 3),
        "compile": compiling,
        "peer": f"spams.lasso {precision}",
        "theirs": theirs,
        "target": target,
        "accuracy": f"objective {excess:+.1e} from SPAMS in float64; {short} unconverged",
    }


def _learning_row() -> dict:
    patches = training_patches(unit_stack(grey_pair("UN Camp")), Patch(), 2**14, 0)
    patches = patches[patches.any(axis=1)]
    held_out, training = np.float64(patches[:2000]), patches[2000:]

    def cost(dictionary: np.ndarray) -> float:
        codes = spams_fusion.lasso(held_out, dictionary, Dictionary.lam).toarray().T
        return objective(held_out, dictionary, codes, Dictionary.lam) / len(held_out)

    goal = cost(spams_fusion.train(training))
    theirs, precision = min(
        (peer_time(partial(spams_fusion.train, training.astype(p)))[0], p) for p in PRECISIONS
    )
    ours = partial(learn_from_patches, training, Dictionary(), Host())
    return {
        "work": f"dictionary learning, UN Camp, {Dictionary.batches} batches against {BATCHES}",
        "ours": best_time(ours),
        "compile": compile_time(ours),
        "peer": f"spams.trainDL {precision}",
        "theirs": theirs,
        "target": 2,
        "accuracy": f"held-out objective {cost(ours()):.4f} against {goal:.4f}",
    }


def _omp_row(patches: np.ndarray, dictionary: np.ndarray, nonzeros: int) -> dict:
    chunks = patches[: len(patches) // 1024 * 1024].reshape(-1, 1024, patches.shape[1])
    patches = chunks.reshape(-1, patches.shape[1])

    # Compiled and dispatched as the fusion kernel is.
    def kernel(atoms: jax.Array, rows: jax.Array) -> jax.Array:
        return omp(rows, atoms, nonzeros)

    def ours() -> list[np.ndarray]:
        return list(dispatch(kernel, dictionary, zip(chunks, strict=True)))

    def solve(rows: np.ndarray) -> object:
        return spams.omp(rows.T, np.asfortranarray(dictionary, rows.dtype), L=nonzeros)

    cost = partial(objective, patches, dictionary, lam=0)
    theirs, precision, residual = _spams_at_its_best(solve, cost, patches)
    return {
        "work": f"l0 coding, UN Camp, {len(patches)} patches, L = {nonzeros}",
        "ours": best_time(ours),
        "compile": compile_time(ours),
        "peer": f"spams.omp {precision}",
        "theirs": theirs,
        "target": 1,
        "accuracy": f"residual {cost(np.concatenate(ours())) / residual - 1:+.1e} from SPAMS",
    }


def _other_peers(patches: np.ndarray, dictionary: np.ndarray) -> Iterator[dict]:
    import cvxpy
    from sklearn.decomposition import sparse_encode
    from sporco.admm.bpdn import BPDN

    lam, atoms = Coding.lam, np.float64(dictionary)
    code, patch = cvxpy.Variable(atoms.shape[1]), cvxpy.Parameter(len(atoms))
    cost = 0.5 * cvxpy.sum_squares(patch - atoms @ code) + lam * cvxpy.norm1(code)
    problem = cvxpy.Problem(cvxpy.Minimize(cost))

    def with_cvxpy(rows: np.ndarray) -> np.ndarray:
        codes = []
        for patch.value in rows:
            problem.solve(cvxpy.CLARABEL)
            codes.append(code.value)
        return np.array(codes)

    def with_sporco(rows: np.ndarray) -> np.ndarray:
        options = BPDN.Options({"Verbose": False, "MaxMainIter": 200, "RelStopTol": 1e-3})
        return BPDN(dictionary, np.float32(rows.T), lam, options).solve().T

    def with_sklearn(rows: np.ndarray) -> np.ndarray:
        return sparse_encode(rows, atoms.T, algorithm="lasso_lars", alpha=lam)

    peers = {"CVXPY": with_cvxpy, "scikit-learn": with_sklearn, "SPORCO": with_sporco}
    for (name, solve), count in zip(peers.items(), (128, 1024, 1024), strict=True):
        rows = np.float64(patches[:count])
        ours = partial(sparse_code, rows, dictionary, lam)
        optimum = objective(rows, atoms, spams_fusion.lasso(rows, atoms, lam).toarray().T, lam)
        with warnings.catch_warnings(action="ignore"):
            theirs, codes = peer_time(partial(solve, rows))
        excess = [objective(rows, atoms, z, lam) / optimum - 1 for z in (ours().codes, codes)]
        yield {
            "work": f"sparse_code, UN Camp, {count} patches, λ = {lam}",
            "ours": best_time(ours),
            "peer": name,
            "theirs": theirs,
            "accuracy": "objective {:+.1e} from the optimum; the peer's {:+.1e}".format(*excess),
        }


def _peak_row(patches: np.ndarray, dictionary: np.ndarray) -> dict:
    ours = partial(sparse_code, patches, dictionary)
    flops = ours().steps.sum() * 4 * dictionary.size
    square = np.ones((2048, 2048), np.float32)
    products = [partial(operator.matmul, m, m) for m in (square, jnp.asarray(square))]
    peak = 2 * len(square) ** 3 / min(best_time(product, 10) for product in products)
    seconds = best_time(ours)
    return {
        "work": "sparse_code's matrix products, UN Camp",
        "ours": seconds,
        "peer": "as many flops in one large product, in NumPy or JAX",
        "theirs": flops / peak,
        "accuracy": f"{flops / seconds / 1e9:.0f} of {peak / 1e9:.0f} Gflop/s",
    }


def rows() -> Iterator[dict]:
    for name in PAIRS:
        problem = _problem(name)
        for lam, target in ((0.003, 5), (0.01, 3), (0.1, 1)):
            yield _lasso_row(f"64×256, {name}", *problem, lam, target)
    yield _learning_row()
    camp = _problem("UN Camp")
    for nonzeros in (8, L0.nonzeros):
        yield _omp_row(*camp, nonzeros)
    for size, atoms in ((4, 256), (12, 256), (16, 256), (8, 64), (8, 1024)):
        patches, dictionary = _problem("UN Camp", size, atoms)
        yield _lasso_row(f"{size**2}×{atoms}, UN Camp", patches[:4096], dictionary, Coding.lam)
    yield from _other_peers(*camp)
    yield _peak_row(*camp)
