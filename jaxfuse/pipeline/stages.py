"""From sources to a fused picture, for Python, `fuse`, `demo` and `run` alike."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxfuse.core.executor import WHOLE
from jaxfuse.core.tracing import is_traced
from jaxfuse.errors import require
from jaxfuse.execute import executor_for
from jaxfuse.images.arrays import as_image
from jaxfuse.images.colour import brightness
from jaxfuse.images.levels import Window, scale
from jaxfuse.images.painting import draw_scale, paint
from jaxfuse.images.sources import Sources, prepare
from jaxfuse.images.windows import choose_windows
from jaxfuse.methods.shared.base import Call, Fused, Memory, State
from jaxfuse.pipeline.dictionaries import checked_dictionary, load_dictionary
from jaxfuse.pipeline.shots import Shot
from jaxfuse.settings.fusion import Fusion


def prepare_shot(
    shot: Shot,
    settings: Fusion,
    measured: Sequence[Window | None] | None = None,
    like: Sources | None = None,
) -> Sources:
    if measured:
        # One file may hold two sources.
        measured = [*measured, *[None] * (len(shot.images) - len(measured))]
    heat, painted = settings.method.reads_heat, settings.output.is_painted
    sources = prepare(
        shot.images, shot.input, shot.names, measured, heat=heat, painted=painted, like=like
    )
    return replace(sources, texture=shot.texture)


def find_state(
    stack: Any, settings: Fusion, given: State = State(), memory: Memory = Memory()
) -> State:
    """The method's state, completed from what is given."""
    method, size = settings.method, settings.patch.size
    require(
        method.uses_dictionary or (given.dictionary is None and given.codes is None),
        f"method {method.name} uses no dictionary or codes: choose l1, l2 or l0",
    )
    if given.dictionary is not None:
        given = given._replace(dictionary=checked_dictionary(given.dictionary, size=size))
    elif settings.dictionary.path:
        given = given._replace(dictionary=load_dictionary(settings.dictionary.path, size))
    planes, call = _call(stack, given, settings)
    return method.prepare(planes, given, call._replace(memory=memory))


def fuse_sources(
    sources: Sources,
    settings: Fusion,
    given: State = State(),
    *,
    depth: int | str | None = None,
    memory: Memory = Memory(),
    parts: bool = False,
    progress: bool = False,
    unit: str | None = None,
) -> Fused:
    """The picture has its colour, and `depth` or else that of `settings.output`.

    If it is coloured by heat, and that has a `unit`, a scale is drawn on it.
    """
    stack = sources.in_colour() if settings.method.reads_colour else sources.stack
    given = given._replace(texture=sources.texture, has_display_range=sources.windows[0].nominal)
    if given.overview is None:
        given = given._replace(presence=sources.heat_presence)
    state = find_state(stack, settings, given, memory)
    planes, call = _call(stack, state, settings, progress, _stays_on_device(sources, settings))
    fused = settings.method.fuse(planes, state, call._replace(parts=parts))
    depth, palette = depth or settings.output.depth, settings.output.palette
    if palette is None:
        return call.on.fetch(fused._replace(picture=sources.finish(fused.picture, depth, call.on)))
    require(not is_traced(fused), "output_palette cannot be traced")
    plain = replace(sources, coloured=[]).finish(fused.picture)
    picture = paint(plain, sources.first_plane(), sources.layers[0].presence, palette, depth)
    if unit:
        draw_scale(picture, palette, sources.first_window(), unit)
    return fused._replace(picture=picture)


def _stays_on_device(sources: Sources, settings: Fusion) -> bool:
    """The host paints, and judges whether sources are alike. A user's chunk bounds the memory."""
    method = settings.method
    is_pair = len(sources.stack) == 2 and len(sources.coloured) < 2
    is_free = not (settings.output.is_painted or settings.coding.chunk)
    return method.stays_on_device and is_pair and is_free


def _call(
    stack: Any, state: Any, settings: Fusion, progress: bool = False, fetches: bool = False
) -> tuple[Any, Call]:
    numbers = [
        [*vars(group).values()] for group in (settings.method, settings.coding, settings.dictionary)
    ]
    on = executor_for(stack, state, numbers, progress=progress, fetches=fetches)
    return jnp.asarray(stack) if on is WHOLE else stack, Call(on, paper=settings)


def learn_from_images(images: Iterable[tuple[str, Any]], settings: Fusion) -> Any:
    """One dictionary from named images, whose values are treated as those of a source are."""
    from jaxfuse.methods.paper.learning import learn_from_pictures

    def plane(name: str, array: Any) -> Any:
        image = as_image(array, name, settings.input.nodata)
        (window,) = choose_windows([image], settings.input.window)
        levels = brightness(scale(image.pixels, window))
        return levels if image.missing is None else np.where(image.missing, np.nan, levels)

    return learn_from_pictures((plane(*named) for named in images), settings, executor_for())


def facts_of(fused: Fused) -> dict[str, Any]:
    """How the patches of the paper's method fared."""
    if fused.converged is None:
        return {"patches": 0, "unconverged": 0, "nonzeros": None}
    patches = np.size(fused.converged)
    unconverged = int(patches - np.count_nonzero(fused.converged))
    nonzeros = float(np.mean(np.asarray(fused.nonzeros)))
    return {"patches": patches, "unconverged": unconverged, "nonzeros": nonzeros}


def summary(facts: Mapping[str, Any]) -> str:
    if facts["unconverged"]:
        return (
            f"{facts['unconverged']} of {facts['patches']} patches fell short of coding.tolerance "
            "within coding.max_steps"
        )
    return f"all {facts['patches']} patches solved" if facts["patches"] else ""
