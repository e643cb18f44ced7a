"""Fusion of arrays, for use from Python. All but `align` works under `jit`, `vmap` and `grad`."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxfuse.core.tracing import is_traced
from jaxfuse.errors import FusionWarning, require
from jaxfuse.images.arrays import as_image
from jaxfuse.images.placement import find_placement
from jaxfuse.images.registration.views import View
from jaxfuse.images.settings import Input
from jaxfuse.images.sources import prepare
from jaxfuse.keys import digest
from jaxfuse.methods import DEFAULT
from jaxfuse.methods.shared.base import Fused, Memory, State
from jaxfuse.pipeline.dictionaries import save_dictionary
from jaxfuse.pipeline.stages import facts_of, find_state, fuse_sources, learn_from_images, summary
from jaxfuse.settings.fusion import Fusion, from_keywords


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Encoded:
    """A dictionary and the sources' codes on it, for fusing the same sources many times."""

    dictionary: Any  # (pixels, atoms)
    # What `sparse_code` gives, with the axes (rows, columns, sources) in place of the patches.
    solution: Any
    # The key of each thing that decided the codes; None for a traced one.
    made_from: tuple[tuple[str, str | None], ...] = field(metadata={"static": True})

    @property
    def codes(self) -> Float[ArrayLike, "sources rows columns atoms"]:
        return self.solution.codes.transpose(2, 0, 1, 3)


class Alignment(NamedTuple):
    # Takes (x, y, 1) of the moving image to the fixed one.
    homography: Float[np.ndarray, "3 3"]
    # From 0.5, the least that is accepted, towards 1.
    confidence: float


def align(moving: ArrayLike, fixed: ArrayLike) -> Alignment:
    """Find the homography between two views of a scene, which may be from different sensors.

    Takes arrays as `fuse` does, and raises `InputError` if it finds no match. The result serves as
    `fuse(moving, fixed, input_homography=result.homography)`.
    """
    require(not is_traced(moving, fixed), "align cannot run under jit, vmap or grad")
    names = "the moving image", "the fixed image"
    views = [View.of(as_image(*pair)) for pair in zip((moving, fixed), names, strict=True)]
    placement = find_placement(views, Input(align=True), names)
    assert placement
    return Alignment(placement.homographies[0], placement.confidence)


def fuse(
    *sources: ArrayLike,
    method: str | Callable[..., Any] = DEFAULT,
    dictionary: ArrayLike | None = None,
    codes: Encoded | None = None,
    parts: bool = False,
    **options: Any,
) -> Any:
    """Fuse two or more images into one, as float32 in 0–1. Unequal sizes are aligned first.

    Args:
        sources: grey (H, W) or colour (H, W, 3) arrays of any numeric type, infrared first.
        method: one of `jaxfuse.methods.NAMES`, or your own `function(stack, **options)`.
        dictionary: for l1, l2 and l0, a (pixels, atoms) array to use instead of learning one.
        codes: what `encode` returned for these sources, to skip learning and coding.
        parts: whether to return a `Fused`: the picture, each source's share in it, and the
            dictionary, codes and solver's status where the method has them.
        options: the command line's settings with `_` for `.`, such as `patch_size=12`.
            The method's own need no prefix: `lam=0.001`.

    Warns with `FusionWarning` of how many patches, if any, did not converge.

    >>> fuse(np.zeros((2, 2)), np.ones((2, 2)), method="average")
    array([[0.5, 0.5],
           [0.5, 0.5]], dtype=float32)
    """
    settings = _settings(method, options)
    painted = settings.output.is_painted
    prepared = prepare(sources, settings.input, heat=settings.method.reads_heat, painted=painted)
    given = State(dictionary)
    if codes is not None:
        given = _checked(codes, prepared.stack, settings, dictionary)
    fused: Fused = fuse_sources(prepared, settings, given, depth="float", parts=parts)
    if not is_traced(fused) and (facts := facts_of(fused))["unconverged"]:
        warnings.warn(summary(facts), FusionWarning, stacklevel=2)
    _save_if_asked(fused.dictionary, settings)
    return fused if parts else fused.picture


def encode(
    *sources: ArrayLike, method: str = "l1", dictionary: ArrayLike | None = None, **options: Any
) -> Encoded:
    """Learn the dictionary and code the sources, once for many calls of `fuse(..., codes=)`.

    Takes the arguments of `fuse`. Codes made for l1 serve l2 too. The result's `.dictionary` can
    also be saved, or passed to `fuse` with other sources.
    """
    settings = _settings(method, options)
    require(settings.method.uses_dictionary, "only l1, l2 and l0 code their sources")
    stack = prepare(sources, settings.input).stack
    state = find_state(stack, settings, State(dictionary), Memory(room=np.inf))
    _save_if_asked(state.dictionary, settings)
    return Encoded(state.dictionary, state.codes, tuple(_made_from(stack, settings).items()))


def learn_dictionary(
    images: Iterable[ArrayLike], **options: Any
) -> Float[np.ndarray, "pixels atoms"]:
    """One dictionary from any number of images of any sizes, which are held one at a time.

    Takes the `patch_`, `dictionary_` and `input_` options of `fuse`, and `seed`.

    >>> images = (np.random.default_rng(side).random((side, 30)) for side in (20, 40))
    >>> learn_dictionary(images, dictionary_learner="patches", dictionary_atoms=9).shape
    (64, 9)
    """
    settings = _settings("l1", options)
    named = ((f"image {number}", image) for number, image in enumerate(images, 1))
    dictionary = learn_from_images(named, settings)
    _save_if_asked(dictionary, settings)
    return dictionary


def _settings(method: Any, options: dict[str, Any]) -> Fusion:
    for keyword in options:
        is_for_files = keyword.startswith(("output", "input_bands", "input_rate"))
        require(
            not is_for_files or keyword == "output_palette",
            f"{keyword} applies to files, not to arrays",
        )
    settings = from_keywords(method, options)
    settings.warn_of_unused()
    return settings


def _save_if_asked(dictionary: Any, settings: Fusion) -> None:
    if settings.dictionary.save:
        require(not is_traced(dictionary), "a traced dictionary cannot be saved; use parts=True")
        save_dictionary(settings.dictionary.save, dictionary)


def _made_from(stack: Any, settings: Fusion) -> dict[str, str | None]:
    method: Any = settings.method
    deciding = method.coding_settings(settings) | {"sources": stack, "sizes": stack.shape}
    return {key: None if is_traced(value) else digest(value) for key, value in deciding.items()}


def _checked(codes: Encoded, stack: Any, settings: Fusion, dictionary: Any) -> State:
    require(isinstance(codes, Encoded), "codes must be what jaxfuse.encode returned")
    if settings.method.uses_dictionary:
        then, now = dict(codes.made_from), _made_from(stack, settings)
        keys = {key: (then.get(key, ""), now.get(key, "")) for key in now | then}
        changed = [key for key, both in keys.items() if None not in both and both[0] != both[1]]
        is_known = dictionary is not None and not is_traced(dictionary, codes.dictionary)
        changed += ["dictionary"] * (is_known and not np.array_equal(dictionary, codes.dictionary))
        require(
            not changed, f"the codes were made with other {', '.join(changed)} than this call has"
        )
        # The codes would hide most of their effect.
        require(
            is_traced(codes) or not is_traced(dictionary, vars(settings.coding)),
            "with codes, trace the dictionary and the coding settings in jaxfuse.encode",
        )
    return State(codes.dictionary, codes.solution)
