"""The one tiler: pad, overlap by the receptive field, run, crop."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from math import ceil, inf
from typing import Literal, Protocol

import numpy as np

type Window = tuple[slice, slice]


class Windowed(Protocol):
    """An array, or an image too large to be one. A window may extend past its end."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, window: Window, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Tiling:
    """How a model's input is tiled. All sizes are in input pixels.

    In mode "exact", the tiled result equals the untiled one, and in "overlap" it is close. In
    mode "whole", the task resizes its input and never tiles.
    """

    mode: Literal["exact", "overlap", "whole"]
    halo: int  # the receptive field's radius, rounded up to `multiple`
    multiple: int  # of a tile's size and offset
    min_size: int
    max_size: int


@dataclass(frozen=True)
class Span:
    """A tile along one axis. `window` may extend past the end of the image."""

    window: slice
    valid: slice

    @property
    def valid_in_window(self) -> slice:
        return slice(self.valid.start - self.window.start, self.valid.stop - self.window.start)

    def scale_by(self, scale: float) -> Span:
        return Span(
            *(slice(int(s.start * scale), int(s.stop * scale)) for s in (self.window, self.valid))
        )


def compute_spans(length: int, tiling: Tiling) -> list[Span]:
    """Return the fewest equal windows whose valid regions cover `length` once."""
    halo = tiling.halo
    multiple = tiling.multiple
    padded = max(round_up(length, multiple), tiling.min_size)
    if padded <= tiling.max_size or tiling.mode == "whole":
        return [Span(slice(0, padded), slice(0, length))]
    inner = padded - 2 * halo
    count = ceil(inner / (tiling.max_size - 2 * halo))
    stride = round_up(inner / count, multiple)
    size = max(stride + 2 * halo, tiling.min_size)
    boundaries = [0, *(halo + stride * i for i in range(1, count)), length]
    starts = (min(stride * i, padded - size) for i in range(count))
    return [
        Span(slice(s, s + size), slice(boundaries[i], boundaries[i + 1]))
        for i, s in enumerate(starts)
    ]


def iter_tiles(pixels: Windowed, tiling: Tiling) -> Iterator[tuple[np.ndarray, Span, Span]]:
    """Yield each H×W×C tile, with its rows and columns."""
    for rows, columns in product(
        compute_spans(pixels.shape[0], tiling), compute_spans(pixels.shape[1], tiling)
    ):
        yield read_tile(pixels, rows, columns), rows, columns


def read_tile(pixels: Windowed, rows: Span, columns: Span) -> np.ndarray:
    """Return the tile, mirrored where it extends past the end of the image."""
    pad_bottom = max(rows.window.stop - pixels.shape[0], 0)
    pad_right = max(columns.window.stop - pixels.shape[1], 0)
    tile = pixels[rows.window, columns.window]
    return (
        np.pad(tile, ((0, pad_bottom), (0, pad_right), (0, 0)), "reflect")
        if pad_bottom or pad_right
        else tile
    )


def map_tiles(
    function: Callable[[np.ndarray], np.ndarray],
    pixels: np.ndarray,
    tiling: Tiling,
    out: np.ndarray,
) -> None:
    """Fill `out`, which may be larger by an integer factor, or be `pixels` itself."""
    scale = len(out) // len(pixels)
    in_place = np.may_share_memory(pixels, out)
    pending = deque[tuple[Window, np.ndarray]]()

    def flush_above(row: float) -> None:
        while pending and pending[0][0][0].stop <= row:
            window, result = pending.popleft()
            out[window] = result

    for tile, *spans in iter_tiles(pixels, tiling):
        rows, columns = (span.scale_by(scale) for span in spans)
        # In place, a result waits until no tile is left to read what it replaces.
        flush_above(rows.window.start)
        result = function(tile)[rows.valid_in_window, columns.valid_in_window]
        pending.append(((rows.valid, columns.valid), result))
        if not in_place:
            flush_above(inf)
    flush_above(inf)


def round_up(value: float, multiple: int) -> int:
    return ceil(value / multiple) * multiple
