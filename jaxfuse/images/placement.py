"""Deciding which sources to align, and finding their homographies."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxfuse.core.likeness import likeness
from jaxfuse.errors import InputError
from jaxfuse.images.alignment import REMEDIES, size_of
from jaxfuse.images.registration import matching
from jaxfuse.images.registration.refining import Fit
from jaxfuse.images.registration.slices import BREATHING, Follower
from jaxfuse.images.registration.views import Homography, Shape, View
from jaxfuse.images.settings import Input


class Placement(NamedTuple):
    """For each source, from its pixels to those of the reference."""

    homographies: list[Homography]
    # That of the least sure source. Zero stands for the offsets that the camera stored.
    confidence: float

    def applied(self, input: Input) -> Input:
        reference = input.reference(len(self.homographies))
        others = [matrix for index, matrix in enumerate(self.homographies) if index != reference]
        return replace(input, homography=others)


def is_wanted(shapes: Sequence[Shape], input: Input, *, checks_equal: bool) -> bool:
    if input.homography is not None or input.align is not None:
        return bool(input.align) and input.homography is None
    return input.align_to is None and (checks_equal or len({x[:2] for x in shapes}) > 1)


def is_registered(views: Sequence[View], input: Input) -> bool:
    """A quick check, which spares most files of equal size the search. Slices need a closer one."""
    fixed = views[input.reference(len(views))]
    others = (view for view in views if view is not fixed)
    in_place = (x.shape == fixed.shape and matching.supports(x, fixed, np.eye(3)) for x in others)
    return not input.align and all(in_place) and not _are_slices(views)


def find_placement(
    views: Sequence[View], input: Input, names: Sequence[object], stored: Homography | None = None
) -> Placement | None:
    """None if they are best left as they are. `stored` is the camera's, for the first source."""
    reference = input.reference(len(views))
    fixed = views[reference]
    if stored is None and _are_slices(views):
        follower = Follower(views[0])
        for view in views[1:]:
            follower.add(view)
        if np.median([fit.evidence for fit in follower.fits[1:]]) >= matching.SURE:
            return slices_placement(
                follower.fits, fixed, reference, 0 if input.align else BREATHING
            )
    fits = []
    for view, name in zip(views, names, strict=True):
        if view is fixed:
            fit = None
        elif stored is not None:
            start = fixed.from_pixels @ stored @ np.linalg.inv(view.from_pixels)
            fit = matching.search_near(view, fixed, start) or Fit(start)
        elif view.shape == fixed.shape and not input.align:
            fit = matching.elsewhere(view, fixed, np.eye(3), matching.well_apart(view))
        elif not (fit := matching.search(view, fixed)):
            raise InputError(_no_match(view, fixed, name, names[reference]))
        fits.append(fit)
    return _in_pixels(fits, views, fixed)


def checked_placement(views: Sequence[View], input: Input, rig: Placement) -> Placement:
    """The rig's own, unless these frames are surely placed otherwise."""
    least = 0 if input.sequence is False else matching.LOOSE
    fixed = views[input.reference(len(views))]
    fits = [
        None if view is fixed else matching.elsewhere(view, fixed, expected, least)
        for view, expected in zip(views, _in_views(rig, views, fixed), strict=True)
    ]
    if (own := _in_pixels(fits, views, fixed)) is None:
        return rig
    choices = zip(fits, own.homographies, rig.homographies, strict=True)
    return own._replace(homographies=[mine if fit else usual for fit, mine, usual in choices])


def is_supported(views: Sequence[View], input: Input, rig: Placement) -> bool:
    fixed = views[input.reference(len(views))]
    pairs = zip(views, _in_views(rig, views, fixed), strict=True)
    return all(view is fixed or matching.supports(view, fixed, x) for view, x in pairs)


def slices_placement(
    fits: Sequence[Fit], view: View, reference: int | None, least: float
) -> Placement | None:
    """Each fit takes a slice to the first. With no reference, it is the narrowest slice.

    None unless a slice has moved by at least that part of a side.
    """
    to_first = [fit.homography for fit in fits]
    if reference is None:
        reference = int(np.argmin([np.linalg.det(x / x[2, 2]) for x in to_first]))
    moves = [np.linalg.solve(to_first[reference], x) for x in to_first]
    furthest = max(matching.distance(view, view, np.eye(3), move) for move in moves)
    if furthest < least:
        return None
    evidence = float(np.median([fit.evidence for fit in fits[1:]]))
    moved = [None if at == reference else Fit(x, evidence) for at, x in enumerate(moves)]
    return _in_pixels(moved, [view] * len(fits), view)


def _are_slices(views: Sequence[View]) -> bool:
    """Two count as any other pair: benchmarks breathe a little too, and must stay as they are."""
    same_size = len({view.shape for view in views}) == 1
    return len(views) > 2 and same_size and likeness(view.small() for view in views) == 1


def _in_pixels(fits: Sequence[Fit | None], views: Sequence[View], fixed: View) -> Placement | None:
    if not any(fits):
        return None
    matrices = [
        np.linalg.solve(fixed.from_pixels, fit.homography @ view.from_pixels) if fit else np.eye(3)
        for fit, view in zip(fits, views, strict=True)
    ]
    confidence = min(matching.confidence(fit) for fit in fits if fit)
    return Placement([matrix / matrix[2, 2] for matrix in matrices], confidence)


def _in_views(placement: Placement, views: Sequence[View], fixed: View) -> list[Homography]:
    pairs = zip(placement.homographies, views, strict=True)
    return [fixed.from_pixels @ matrix @ np.linalg.inv(view.from_pixels) for matrix, view in pairs]


def _no_match(view: View, fixed: View, name: object, other: object) -> str:
    sizes = f"{name} is {size_of(view.shape)} but {other} is {size_of(fixed.shape)}"
    return (
        f"the sources differ in size, and no alignment was found: {sizes}"
        if view.shape != fixed.shape
        else f"no alignment was found between {name} and {other}"
    ) + f"; {REMEDIES}, which `jaxfuse align` can save from a clearer pair of the same cameras"
