"""The mean of the wavelet approximations, and the largest of each detail coefficient.

The filters are PyWavelets', and so is the transform's mirrored border. It is applied here, since
that library cannot take JAX's arrays.
"""

from dataclasses import dataclass
from typing import Any

from jaxfuse.core.tracing import namespace
from jaxfuse.errors import require
from jaxfuse.methods.shared.base import Call, Fused, Method, Plane, Stack, State
from jaxfuse.methods.shared.coefficients import MAX_LEVELS, largest


@dataclass
class Wavelet(Method):
    name: str = "wavelet"
    wavelet: str = "haar"
    levels: int = 1

    def __post_init__(self) -> None:
        # Here, so that the other methods start without it.
        import pywt

        self._require_between("levels", 1, MAX_LEVELS)
        require(
            self.wavelet in pywt.wavelist(kind="discrete"),
            "method.wavelet must be one of PyWavelets' discrete wavelets, "
            f"such as haar, db2, sym4 or bior2.2, not {self.wavelet!r}",
        )

    def fuse(self, stack: Stack, state: State, call: Call) -> Fused:
        import pywt

        bank = pywt.Wavelet(self.wavelet).filter_bank
        return Fused(call.on.xp.clip(_fuse_levels(stack, bank, self.levels), 0, 1))


def _fuse_levels(planes: Stack, bank: Any, levels: int) -> Plane:
    if not levels:
        return planes.mean(axis=0)
    coarse, *details = (x for half in _split(planes, bank[:2]) for x in _split(half, bank[:2]))
    bands = [_fuse_levels(coarse, bank, levels - 1), *map(largest, details)]
    halves = [_join(bands[:2], bank[2:]), _join(bands[2:], bank[2:])]
    return _join(halves, bank[2:])[: planes.shape[1], : planes.shape[2]]


def _split(planes: Any, filters: Any) -> list[Any]:
    """The low and the high half down the columns, transposed for the next pass."""
    reach = len(filters[0]) - 1
    padded = namespace(planes).pad(planes, ((0, 0), (reach, reach), (0, 0)), "symmetric")
    span = (planes.shape[1] + reach) // 2 * 2
    shifted = [padded[:, first : first + span : 2] for first in range(reach + 1, 0, -1)]
    return [_weighted(shifted, taps).swapaxes(1, 2) for taps in filters]


def _join(halves: list[Any], filters: Any) -> Any:
    """The inverse of `_split`, for one plane."""
    reach = len(filters[0]) // 2
    count = halves[0].shape[1] - reach + 1
    shifted = [half.T[first : first + count] for half in halves for first in range(reach)[::-1]]
    even, odd = (_weighted(shifted, [*filters[0][at::2], *filters[1][at::2]]) for at in (0, 1))
    return namespace(even).stack([even, odd], 1).reshape(2 * count, -1)


def _weighted(planes: list[Any], taps: Any) -> Any:
    first, *rest = (tap * plane for tap, plane in zip(taps, planes, strict=True))
    return sum(rest, first)
