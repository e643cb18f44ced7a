import jax
import numpy as np
import pytest

import jaxfuse
from experiments import train_dictionary as experiment


def test_training_improves_a_poor_dictionary_and_the_table_is_at_equal_sparsity(
    small_pair, monkeypatch
):
    monkeypatch.setattr(experiment, "BATCH", 2)
    pairs = [small_pair, small_pair[:, ::-1]]
    poor = jaxfuse.learn_dictionary(small_pair, dictionary_learner="patches", dictionary_atoms=16)
    with jax.numpy_dtype_promotion("standard"):
        trained = experiment.train(poor, pairs, steps=60)
    np.testing.assert_allclose(np.linalg.norm(trained, axis=0), 1, atol=1e-5)

    table = experiment.compare({"poor": poor, "trained": trained}, pairs)
    before, after = (dict(zip(table.header, line, strict=True)) for line in table.lines)
    assert after["nonzeros"].value == pytest.approx(before["nonzeros"].value, rel=0.011)
    pictures = [experiment.fuse(*pair, trained, after["λ"].value).picture for pair in pairs]
    scores = [jaxfuse.metrics.qabf(*pair, x) for pair, x in zip(pairs, pictures, strict=True)]
    assert after["Q^AB/F"].value == pytest.approx(np.mean(scores))
    assert after["Q^AB/F"].value > before["Q^AB/F"].value + 0.01 and after["Q^AB/F"].flagged
