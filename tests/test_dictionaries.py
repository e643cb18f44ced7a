from pathlib import Path

import numpy as np
import pytest

from experiments.inputs import centred_patches
from jaxfuse import InputError, load_dictionary, save_dictionary
from jaxfuse.execute import executor_for
from jaxfuse.methods.paper import learning, updates
from jaxfuse.methods.paper.settings import LEARNERS, Dictionary, Paper, Patch
from tests.reference_solvers import exact_lasso, lasso_objective, random_dictionary

STORED = Path(__file__).parent / "stored"


def learn_dictionary(stack, patch, settings, seed):
    return learning.learn_dictionary(
        stack, Paper(patch, dictionary=settings, seed=seed), executor_for()
    )


def small(learner, **changes):
    return Dictionary(learner, atoms=24, **{"batches": 30, "batch_size": 128, **changes})


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_gives_seeded_centred_unit_atoms(small_pair, learner):
    stack = small_pair / np.float32(255)
    first, again, other = (learn_dictionary(stack, Patch(4), small(learner), s) for s in (0, 0, 1))
    assert first.shape == (16, 24)
    assert np.array_equal(first, again)
    assert np.array_equal(first, other) == (learner == "dct")
    np.testing.assert_allclose(np.linalg.norm(first, axis=0), 1, atol=0.02)
    np.testing.assert_allclose(first.sum(0), 0, atol=1e-3)


@pytest.mark.parametrize("learner", ["online", "mod", "ksvd"])
def test_learning_recovers_the_atoms_that_made_the_patches(learner):
    rng, truth = np.random.default_rng(0), random_dictionary(16, 24)
    codes = rng.normal(size=(3840, 24)) * (rng.random((3840, 24)).argsort(1) < 2)
    patches = np.float32(codes @ truth.T)
    patches /= np.linalg.norm(patches, axis=1, keepdims=True)

    def recovered(settings):
        return (
            np.abs(truth.T @ learning.learn_from_patches(patches, settings, executor_for())).max(1)
            > 0.99
        ).sum()

    assert recovered(small(learner, passes=30, nonzeros=2)) >= 18 > 8 > recovered(small("patches"))


def test_online_learning_lowers_the_objective_on_another_frame(camp):
    patches = centred_patches(np.stack(camp[20]))[:60]
    patches /= np.linalg.norm(patches, axis=1, keepdims=True)

    def cost(learner):
        atoms = learn_dictionary(
            np.stack(camp[0]) / np.float32(255), Patch(), Dictionary(learner), 0
        )
        return lasso_objective(patches, atoms, exact_lasso(patches, atoms, 0.15), 0.15).mean()

    assert cost("online") < 0.95 * min(cost("patches"), cost("dct"))


def test_a_dead_atom_is_replaced_by_a_badly_fitted_patch():
    patches = np.eye(4, dtype=np.float32)[[0, 0, 1, 2]]
    learned = updates.online(np.eye(4, dtype=np.float32)[[0, 3, 1]], patches[None], 0.1)
    np.testing.assert_allclose(learned, np.eye(4)[[0, 2, 1]], atol=1e-5)


def test_training_finds_the_few_patches_of_a_mostly_flat_image():
    stack = np.full((2, 200, 200), 0.3, np.float32)
    stack[1, 101, 101] = 1
    assert learning.training_patches(stack, Patch(), 512, 0).any(1).sum() == 4


def test_a_saved_dictionary_comes_back_exactly(tmp_path):
    dictionary = random_dictionary(16, 24)
    save_dictionary(tmp_path / "any name", dictionary)
    assert np.array_equal(load_dictionary(tmp_path / "any name"), dictionary)
    with pytest.raises(InputError, match=r"patch\.size=4, not 8"):
        load_dictionary(tmp_path / "any name", 8)


def test_a_file_of_format_version_1_opens():
    assert load_dictionary(STORED / "dictionary-v1.npz").tolist() == np.eye(4)[:, :3].tolist()


def test_a_damaged_file_is_refused_or_read_whole(tmp_path):
    path, whole = tmp_path / "d.npz", (STORED / "dictionary-v1.npz").read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :] for at in range(len(whole))]
    refusals = 0
    for damaged in [b"", b"text", whole[: len(whole) // 2], *flipped]:
        path.write_bytes(damaged)
        try:
            assert np.array_equal(load_dictionary(path), np.eye(4)[:, :3])
        except InputError:
            refusals += 1
    assert refusals > len(whole) / 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": 2}, "upgrade"),
        ({"dictionary": np.array([[{}]])}, "damaged"),
        ({"dictionary": np.full((4, 3), np.nan)}, "not finite"),
        ({"dictionary": np.ones((5, 3))}, "no square patch"),
    ],
)
def test_unusable_contents_are_refused(tmp_path, changes, cause):
    np.savez(tmp_path / "d.npz", **{**np.load(STORED / "dictionary-v1.npz"), **changes})
    with pytest.raises(InputError, match=cause):
        load_dictionary(tmp_path / "d.npz")
