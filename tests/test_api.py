import jax
import numpy as np
import pytest

import jaxfuse
from jaxfuse import FusionWarning, InputError


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "l3"}, "method must be one of"),
        ({"method": "l1", "patch_sise": 4}, "did you mean patch_size"),
        ({"method": "l1", "patch_size": 4.5}, "type int"),
        ({"method": "l1", "patch_size": 33}, "from 2 to 32"),
        ({"method": "l1", "dictionary_atoms": 10**6}, "from 1 to 4096"),
        ({"method": "l1", "lam": -1}, "positive"),
        ({"method": "l0", "weighting": "pixel"}, "no option"),
        ({"method": "l1", "dictionary": np.eye(16)}, "patch.size=4, not 8"),
        ({"dictionary": np.eye(64)}, "uses no dictionary"),
        ({"output_depth": 16}, "applies to files"),
    ],
)
def test_bad_options_are_refused(small_pair, options, cause):
    with pytest.raises(InputError, match=cause):
        jaxfuse.fuse(*small_pair, **options)


def test_a_setting_that_the_method_ignores_is_pointed_out(small_pair):
    with pytest.warns(FusionWarning, match="not to average"):
        jaxfuse.fuse(*small_pair, method="average", coding_lam=0.1)


def test_fuse_can_sit_inside_a_model(small_pair):
    a, b = small_pair / np.float32(255)
    batched = jax.jit(jax.vmap(jaxfuse.fuse))(np.stack([a, b]), np.stack([b, b]))
    np.testing.assert_allclose(batched, [jaxfuse.fuse(a, b), b], atol=1e-4)
    gradient = jax.grad(lambda a: jaxfuse.fuse(a, b).sum())(a)
    assert np.isfinite(gradient).all()
    assert gradient.any()


def test_the_parts_of_the_papers_method_make_up_its_picture(small_pair):
    pair, settings = small_pair[:, :64, :80], {"method": "l1", "patch_stride": 8}
    fused = jaxfuse.fuse(*pair, parts=True, **settings)
    blocks = (pair / 255).reshape(2, 8, 8, 10, 8).swapaxes(2, 3).reshape(2, 8, 10, 64)
    means = blocks.mean(3, keepdims=True)
    np.testing.assert_allclose(fused.codes @ fused.dictionary.T, blocks - means, atol=0.01)
    np.testing.assert_allclose(fused.codes, jaxfuse.encode(*pair, **settings).codes, atol=1e-4)
    patches = fused.fused_codes @ fused.dictionary.T + (
        fused.shares[:, ::8, ::8, None] * means
    ).sum(0)
    picture = patches.reshape(8, 10, 8, 8).swapaxes(1, 2).reshape(64, 80)
    np.testing.assert_allclose(fused.picture, picture.clip(0, 1), atol=1e-5)
    np.testing.assert_array_equal(fused.nonzeros, np.count_nonzero(fused.fused_codes, axis=2))
    assert fused.converged.all() and 0 < fused.gap.max() <= 0.008 and fused.steps.max() >= 24
