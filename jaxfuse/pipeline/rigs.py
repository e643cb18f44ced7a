"""One alignment for all the frames of one pair of cameras, from the evidence of several."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jaxfuse.errors import InputError
from jaxfuse.images.files import stored_size
from jaxfuse.images.placement import (
    Placement,
    checked_placement,
    find_placement,
    is_registered,
)
from jaxfuse.images.registration.views import View
from jaxfuse.images.settings import Input
from jaxfuse.pipeline.shots import Shot, aligned, read_shot

# So many frames are pooled, from evenly spread places. The middle comes first, as a clip may fade.
PLACES = 0.5, 0.15, 0.85, 0.33, 0.67, 0.0, 1.0
# Frames of equal size are left alone unless one of so many is surely apart.
SEARCHED = 4


class Rig(NamedTuple):
    placement: Placement | None = None
    # False leaves each pair to its own evidence.
    is_shared: bool = True

    def place(self, shot: Shot) -> Shot:
        """A folder may have a picture from elsewhere, or upside down. A sequence has none."""
        if not shot.wants_alignment:
            return shot
        if not self.is_shared:
            return aligned(shot)
        if self.placement is None or shot.input.sequence:
            return shot.placed(self.placement)
        return shot.placed(checked_placement(shot.views(), shot.input, self.placement))


def sampled(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(names[round(place * (len(names) - 1))] for place in PLACES))


def readable_shots(pairs: Iterable[Sequence[Path]], input: Input) -> Iterator[Shot]:
    """Fusing the others reports what is wrong with them."""
    for paths in pairs:
        with suppress(InputError):
            yield read_shot(paths, input)


def pooled_rig(shots: Iterable[Shot]) -> Rig:
    """Of shots of one size, of which only two are read if they are plainly registered."""
    samples: list[list[View]] = []
    for shot in shots:
        if not shot.wants_alignment:
            return Rig()
        with suppress(InputError):
            views = shot.views()
            if not samples or [x.shape for x in views] == [x.shape for x in samples[0]]:
                samples.append(views)
                input, names, stored = shot.input, shot.names, shot.stored
            if len(samples) == 2 and all(is_registered(views, input) for views in samples):
                return Rig()
    if not samples:
        return Rig(is_shared=False)
    is_optional = len({view.shape for view in samples[0]}) == 1 and not input.align
    if is_optional and not any(find_placement(views, input, names) for views in samples[:SEARCHED]):
        return Rig()
    pooled = [View.pooled(views) for views in zip(*samples, strict=True)]
    placement = find_placement(pooled, input, names, stored)
    # Frames that agree on nothing are each moved in a way of their own.
    return Rig(placement, is_shared=bool(placement or input.sequence))


def folder_rigs(pairs: Mapping[str, Sequence[Path]], input: Input) -> dict[str, Rig]:
    """Pairs whose files have the same sizes are taken to be from the same cameras."""
    rigs = dict.fromkeys(pairs, Rig(is_shared=False))
    if input.homography is not None or input.align is False:
        return rigs
    groups = defaultdict(list)
    for name, paths in pairs.items():
        groups[tuple(map(stored_size, paths))].append(name)
    for names in groups.values():
        # A FLIR camera stores its offsets with each picture, as they follow its focus.
        if len(names) > 1 and len(pairs[names[0]]) > 1:
            with suppress(InputError):
                shots = readable_shots((pairs[name] for name in sampled(names)), input)
                rigs |= dict.fromkeys(names, pooled_rig(shots))
    return rigs
