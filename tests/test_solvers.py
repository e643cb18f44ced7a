import jax
import numpy as np
import pytest

import jaxfuse
from experiments.inputs import centred_patches
from jaxfuse import InputError, sparse_code
from jaxfuse.core.omp import omp
from tests.reference_solvers import exact_lasso, greedy_pursuit, lasso_objective, random_dictionary

DICTIONARY = random_dictionary(16, 40)
PATCHES = np.float32(np.random.default_rng(1).normal(size=(150, 16)) * 0.2)


@pytest.mark.parametrize("seed", range(6))
def test_the_gap_bounds_the_true_error_for_any_shape_and_scale(seed):
    rng = np.random.default_rng(seed)
    pixels, atoms = [(16, 40), (16, 9), (12, 12)][seed % 3]
    atom_size, patch_size = 10 ** rng.uniform(-1.5, 1.5, 2)
    dictionary = random_dictionary(pixels, atoms, seed) * atom_size * rng.uniform(0.5, 1.5, atoms)
    dictionary[:, 1], dictionary[:, 2] = dictionary[:, 0], 0
    patches = rng.normal(size=(20, pixels)) * patch_size
    lam = atom_size * patch_size * 10 ** rng.uniform(-2, 0)
    solved = sparse_code(patches, dictionary, lam)
    best = lasso_objective(patches, dictionary, exact_lasso(patches, dictionary, lam), lam)
    error = 1 - best / lasso_objective(patches, dictionary, solved.codes, lam)
    assert solved.converged.all()
    assert (error <= solved.gap + 1e-5).all()
    assert (solved.gap <= 0.008).all()


def test_a_tight_tolerance_meets_the_optimality_conditions():
    codes = sparse_code(PATCHES, DICTIONARY, 0.05, tolerance=1e-5).codes
    correlation = (PATCHES - codes @ DICTIONARY.T) @ DICTIONARY / 0.05
    assert np.abs(correlation).max() < 1.01
    assert np.abs(correlation - np.sign(codes))[codes != 0].max() < 0.01


@pytest.mark.parametrize("learner", ["online", "dct"])
@pytest.mark.parametrize("lam", [0.003, 0.01, 0.1])
def test_real_patches_come_within_a_thousandth_of_the_optimum(camp, learner, lam):
    dictionary = jaxfuse.encode(*camp[5], dictionary_learner=learner).dictionary
    patches = centred_patches(np.stack(camp[5]))[:200]
    solved = sparse_code(patches, dictionary, lam)
    ours, best = (
        lasso_objective(patches, dictionary, codes, lam).sum()
        for codes in (solved.codes, exact_lasso(patches, dictionary, lam))
    )
    assert solved.converged.all()
    assert -1e-6 < ours / best - 1 < 1e-3


def test_a_patch_that_runs_out_of_steps_or_is_not_finite_is_not_called_converged():
    patches = PATCHES.copy()
    patches[0], patches[1, 3], patches[2, 3] = 0, np.nan, np.inf
    hurried = sparse_code(patches, DICTIONARY, 1e-3, max_steps=8)
    assert hurried.converged.tolist() == [True] + [False] * 149
    assert not hurried.codes[0].any()
    assert sparse_code(patches, DICTIONARY, 1e-3).converged.nonzero()[0].tolist() == [
        0,
        *range(3, 150),
    ]


@pytest.mark.parametrize("count", [0, 1, 150])
def test_chunks_do_not_change_the_codes(count):
    whole = sparse_code(PATCHES, DICTIONARY, 0.02)
    pieces = sparse_code(PATCHES[:count], DICTIONARY, 0.02, chunk=7)
    np.testing.assert_allclose(pieces.codes, whole.codes[:count], atol=1e-4)


def test_works_under_jit_and_vmap():
    lams = np.float32([0.02, 0.2])
    mapped = jax.jit(jax.vmap(lambda lam: sparse_code(PATCHES, DICTIONARY, lam)))(lams)
    closed = jax.jit(lambda: sparse_code(PATCHES, DICTIONARY, 0.2).codes)()
    np.testing.assert_allclose(closed, mapped.codes[1], atol=1e-4)
    for lam, codes in zip(lams, mapped.codes, strict=True):
        np.testing.assert_allclose(codes, sparse_code(PATCHES, DICTIONARY, lam).codes, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((PATCHES, DICTIONARY, 0), "positive"),
        ((PATCHES, DICTIONARY, np.nan), "positive"),
        ((PATCHES, DICTIONARY.T, 0.1), r"\(n, k\)"),
        ((PATCHES, DICTIONARY * np.nan, 0.1), "not finite"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        sparse_code(*arguments)


def test_matching_pursuit_agrees_with_exhaustive_greedy_least_squares():
    dictionary = DICTIONARY * np.linspace(0.5, 2, 40, dtype=np.float32)
    codes = omp(PATCHES, dictionary, 5)
    expected = [greedy_pursuit(np.float64(row), np.float64(dictionary), 5) for row in PATCHES[-20:]]
    np.testing.assert_allclose(codes[-20:], expected, atol=1e-4)
    assert (np.count_nonzero(codes, axis=1) == 5).all()


def test_matching_pursuit_stops_when_a_patch_is_explained():
    truth = np.zeros((3, 40), np.float32)
    truth[1, 0], truth[2, [4, 39]] = 0.5, (1, -0.4)
    codes = np.asarray(omp(truth @ DICTIONARY.T, DICTIONARY, 64))
    np.testing.assert_allclose(codes, truth, atol=1e-5)
    assert np.count_nonzero(codes) == 3
