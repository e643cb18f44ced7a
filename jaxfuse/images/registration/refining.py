"""From a rough homography to the likeliest one near it, and how sure that is.

The common view is cut into cells, and each is correlated with the other source at small shifts. No
cell picks a shift of its own: the homography is fitted to all their likelihoods at once, so a cell
with one straight edge says what it knows, and a cell without any says nothing.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float32

from jaxfuse.images.registration.views import (
    Edges,
    Homography,
    Points,
    View,
    carry,
    grid,
    shift,
    zoom,
)

# Cells along a side of the common view.
CELLS = 8
# The score that a true match has, and the part of the cells that have one.
TRUE_SCORE, MATCHING = 0.8, 0.3
# How far a cell may lie from the homography, in pixels, as the fit closes in.
SLACKS = (2.5, 1.5, 1.0, 0.7, 0.6, 0.6)
# What is usual between two cameras: shear or unequal stretch, and perspective over a side.
SHEAR, PERSPECTIVE = 0.012, 0.025
LEAST_SIDE = 24


class Fit(NamedTuple):
    homography: Homography  # in the views' own coordinates
    # The log of how much likelier the cells are here than at other shifts nearby.
    evidence: float = 0.0


class Cells(NamedTuple):
    to_moving: Homography  # from the pixels of the common view
    centres: Points
    shifts: Points
    # The correlation, over what chance would give.
    scores: Float[np.ndarray, "cells shifts"]
    edges: tuple[Edges, Edges]


def compare(moving: View, fixed: View, start: Homography, side: float, reach: int) -> Cells | None:
    """At no more than `side` pixels to a side of the common view. None if there is hardly one."""
    corners = carry(np.linalg.inv(start), fixed.points())
    low = np.maximum(corners.min(0), -moving.extent / 2)
    high = np.minimum(corners.max(0), moving.extent / 2)
    if not (low < high).all():
        return None
    common = math.sqrt(np.prod(high - low))
    finest = min(moving.side, fixed.side * zoom(start, (low + high) / 2))
    if common * finest < LEAST_SIDE:
        return None
    density = min(side / common, 1.5 * finest)
    cell = max(round(common * density / CELLS), 6)
    columns, rows = np.ceil((high - low) * density / cell).astype(int).tolist()
    shape = rows * cell, columns * cell
    to_moving = shift(*(low + high) / 2) @ grid(shape, np.array(shape[::-1]) / density)
    first = moving.edges(to_moving, shape)
    larger = tuple(length + 2 * reach for length in shape)
    second = fixed.edges(start @ to_moving @ shift(-reach, -reach), larger)
    own, other = (np.concatenate([x.real, x.imag]) for x in (first, second))

    def by_cell(plane: Float32[np.ndarray, "rows columns"]) -> Float32[np.ndarray, " cells"]:
        return plane.reshape(rows, cell, -1).sum(1).reshape(-1, cell).sum(1)

    def products(across: int, down: int) -> Float32[np.ndarray, "rows columns"]:
        return np.einsum("cij,cij->ij", own, other[:, down:, across:][:, : shape[0], : shape[1]])

    shifts = np.mgrid[: 2 * reach + 1, : 2 * reach + 1].reshape(2, -1).T
    sums = np.stack([by_cell(products(*place)) for place in shifts], 1)
    # From the pooled products, so that the same frame many times over is one witness.
    chance = np.mean([by_cell(products(*place) ** 2) for place in shifts[::reach][::2]], 0)
    scores = sums / np.sqrt(chance + 0.05 * chance.mean() + 1e-12)[:, None]
    centres = (np.mgrid[:rows, :columns].reshape(2, -1).T[:, ::-1] + 0.5) * cell - 0.5
    edges = first, second[:, reach:-reach, reach:-reach]
    return Cells(to_moving, centres, shifts - float(reach), scores.astype(float), edges)


def refine(
    moving: View, fixed: View, start: Homography, side: float, reach: int = 4, shear: float = SHEAR
) -> Fit:
    cells = compare(moving, fixed, start, side, reach)
    if cells is None:
        return Fit(start)
    # The change is a homography of the common view, centred, with sides of about one.
    middle, length = cells.centres.mean(0), math.sqrt(np.prod(2 * cells.centres.mean(0) + 1))
    from_unit = cells.to_moving @ shift(*middle) @ np.diag([length, length, 1])
    slopes = length * _slopes((cells.centres - middle) / length)
    oddness, stiffness = _prior(start @ from_unit, zoom(from_unit, np.zeros(2)), shear)

    odds = np.exp(TRUE_SCORE * (cells.scores - cells.scores.max(1, keepdims=True)))
    excess = MATCHING * (odds / odds.mean(1, keepdims=True) - 1)
    change = np.zeros(8)
    for slack in SLACKS:
        _, pull, firmness = _posterior(excess, cells.shifts, slopes @ change, slack)
        weighted = firmness @ slopes
        information = np.einsum("cip,ciq->pq", slopes, weighted) + stiffness
        gradient = np.einsum("cip,ci->p", slopes, pull) - stiffness @ (oddness + change)
        damping = 0.03 / slack**2 * np.einsum("cip,ciq->pq", slopes, slopes)
        change += np.linalg.solve(information + damping, gradient)

    evidence = _posterior(excess, cells.shifts, slopes @ change, SLACKS[-1])[0]
    evidence -= (oddness + change) @ stiffness @ (oddness + change) / 2
    step = np.eye(3) + np.append(change, 0).reshape(3, 3)
    homography = start @ from_unit @ step @ np.linalg.inv(from_unit)
    return Fit(homography / homography[2, 2], float(evidence))


def support(
    moving: View, fixed: View, homography: Homography, side: float, whole: bool = True
) -> float:
    """How far the cells peak at the homography as it stands. A line that slides does not count.

    With `whole`, it is zero if all of the view matches better elsewhere, as when a fence has moved
    on by one post.
    """
    cells = compare(moving, fixed, homography, side, reach=3)
    if cells is None:
        return 0.0
    if whole:
        first, second = (np.fft.fft2(edges) for edges in cells.edges)
        scores = np.fft.ifft2((first * second.conj()).sum(0)).real
        if np.roll(scores, (2, 2), (0, 1))[:5, :5].max() < scores.max():
            return 0.0
    distances = np.hypot(*cells.shifts.T)
    near, far = (cells.scores[:, which].max(1) for which in (distances <= 1, distances > 2.5))
    return float((near - far).clip(0, 3).sum())


def _slopes(points: Points) -> Float[np.ndarray, "points 2 8"]:
    """How each point moves with the first eight entries of a homography near the identity."""
    (x, y), one, zero = points.T, np.ones(len(points)), np.zeros(len(points))
    across = [x, y, one, zero, zero, zero, -x * x, -x * y]
    down = [zero, zero, zero, x, y, one, -x * y, -y * y]
    return np.array([across, down]).transpose(2, 0, 1)


def _prior(
    to_fixed: Homography, size: float, shear: float
) -> tuple[Float[np.ndarray, "8"], Float[np.ndarray, "8 8"]]:
    """How far the start already is from a similarity, and the cost of that as a quadratic form."""
    matrix = to_fixed / to_fixed[2, 2]
    (a, b), (c, d) = linear = matrix[:2, :2] - np.outer(matrix[:2, 2], matrix[2, :2])
    strain = np.linalg.solve(np.array([[a + d, b - c], [c - b, a + d]]) / 2, linear) - np.eye(2)
    oddness = np.array([*strain[0], 0, *strain[1], 0, *matrix[2, :2]])
    odd = np.zeros((4, 8))
    odd[0, [0, 4]], odd[1, [1, 3]] = np.array([[0.5, -0.5], [0.5, 0.5]]) / shear
    odd[2, 6] = odd[3, 7] = SHEAR / (PERSPECTIVE * shear * size)
    return oddness, odd.T @ odd + 1e-3 * np.eye(8)


def _posterior(
    excess: Float[np.ndarray, "cells shifts"], shifts: Points, moves: Points, slack: float
) -> tuple[float, Points, Float[np.ndarray, "cells 2 2"]]:
    """The log likelihood of these moves, and its gradient and curvature for each cell.

    `excess` is a shift's likelihood less that cell's mean, one, which holds beyond those tried.
    """
    offsets = shifts[None] - moves[:, None]
    nearness = np.exp(-(offsets**2).sum(2) / (2 * slack**2)) / (2 * np.pi * slack**2)
    weights = nearness * excess
    total = np.maximum(1 + weights.sum(1), 1 - MATCHING)
    weighted = offsets * (weights / total[:, None])[..., None] / slack**2
    pull = weighted.sum(1)
    curvature = np.eye(2) * ((1 - 1 / total) / slack**2)[:, None, None]
    curvature += pull[:, :, None] * pull[:, None] - weighted.transpose(0, 2, 1) @ offsets / slack**2
    values, axes = np.linalg.eigh(curvature)
    return np.log(total).sum(), pull, (axes * values.clip(0)[:, None]) @ axes.transpose(0, 2, 1)
