"""Lens shading: the gain maps with which phones' DNGs even out the brightness and colour of a mosaic.

They are in the file's second list of opcodes (DNG 1.3), which applies before demosaicking and so cannot be passed on.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_GAIN_MAP, _MAP_TABLE, _MAP_POLYNOMIAL = 9, 7, 8  # LibRaw itself applies the last two, where they undo a lossy coding.
_MOST_GAIN = 100
_GAIN_HEADER = struct.Struct(">10I4dI")


class _GainMap(NamedTuple):
    gains: np.ndarray  # (rows, columns, colours)
    shares: np.ndarray  # It covers these shares of each colour's sites.
    spacing: tuple[float, float]  # down and across, as shares of the picture's sides
    origin: tuple[float, float]


def _opcodes(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the number and the parameters of each opcode in a list."""
    at = 4
    while at + 16 <= len(data):
        number, _, _, size = struct.unpack_from(">4I", data, at)
        yield number, data[at + 16 : at + 16 + size]
        at += 16 + size


def _gain_map(data: bytes, sites: np.ndarray, colours: int) -> _GainMap:
    """Parse a gain map. Raises ValueError or struct.error if it makes no sense."""
    top, left, _, _, plane, planes, down, across, rows, columns, *places, layers = _GAIN_HEADER.unpack_from(data)
    gains = np.frombuffer(data, ">f4", offset=_GAIN_HEADER.size).reshape(rows, columns, layers)
    if not (0 < gains.min() <= gains.max() < _MOST_GAIN and np.isfinite(places).all() and top < down and left < across):
        raise ValueError("it is absurd, or covers only a part of the picture")
    if sites.size > 1:  # Each colour takes the share of the map that its sites do.
        shares = np.bincount(sites[top::down, left::across].ravel(), minlength=3) / np.bincount(sites.ravel())
    else:
        shares = np.isin(range(colours), range(plane, min(plane + planes, colours))).astype(float)
    chosen = (np.arange(colours) - plane).clip(0, layers - 1)
    return _GainMap(gains[..., chosen], shares, (places[0], places[1]), (places[2], places[3]))


def _interpolate(values: np.ndarray, at: np.ndarray, axis: int) -> np.ndarray:
    """Interpolate linearly along an axis of (rows, columns, colours) values, repeating the ends."""
    at = at.clip(0, values.shape[axis] - 1)
    low, high = (values.take(index.astype(int), axis) for index in (np.floor(at), np.ceil(at)))
    return low + (high - low) * np.expand_dims(at % 1, (1 - axis, 2))


class Shading:
    """Applies the gain maps in a list of opcodes. `left_out` names what else the list asks for."""

    def __init__(self, opcodes: bytes, sites: np.ndarray, colours: int) -> None:
        self._maps, self.left_out = list[_GainMap](), list[str]()
        for number, data in _opcodes(opcodes):
            try:
                self._maps += [_gain_map(data, sites, colours)] if number == _GAIN_MAP else []
            except (ValueError, struct.error):
                self.left_out.append("lens shading map")
            if number not in (_GAIN_MAP, _MAP_TABLE, _MAP_POLYNOMIAL):
                self.left_out.append("corrections to the mosaic")
        self.notes = ["its lens shading map was applied"] * bool(self._maps)

    def correct(self, band: np.ndarray, rows: slice, height: int) -> np.ndarray:
        """Return an HWC band of a picture of this height with the gains applied."""
        shares = (np.arange(len(band)) + rows.start + 0.5) / height, (np.arange(band.shape[1]) + 0.5) / band.shape[1]
        for gains, covered, spacing, origin in self._maps:
            for axis in (0, 1):
                gains = _interpolate(gains, (shares[axis] - origin[axis]) / max(spacing[axis], 1e-9), axis)
            band = band * gains.astype(np.float32) ** covered.astype(np.float32)
        return band
