"""A decoded image: its pages, the meaning of their channels, and the metadata to write back."""

from dataclasses import dataclass, field, replace
from enum import Enum
from functools import reduce
from typing import Any, Self

import numpy as np

from foveal.errors import InputError
from foveal.io.formats import ImageFormat

MAX_PIXELS = 1_000_000_000  # over all pages
MAX_SAMPLES = 4 * MAX_PIXELS
MAX_ARRAY_CHANNELS = 16  # an array with more is probably C×H×W
_MAX_FINITE = np.float64(1e150)
# The flipped axes for each EXIF orientation. Orientations 5 to 8 are transposed first.
_FLIPPED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}


class ColorModel(Enum):
    """The meaning of a page's first channels. The value is their count."""

    GRAY = 1
    RGB = 3
    CMYK = 4


@dataclass(frozen=True)
class Page:
    """Upright H×W×C pixels: the color channels, any further measured channels, then alpha."""

    pixels: np.ndarray
    color_model: ColorModel
    alpha: bool = False
    icc: bytes | None = None
    dpi: tuple[float, float] | None = None
    tiff_tags: dict[str, Any] = field(default_factory=dict)  # arguments of TiffWriter.write
    nodata: float | None = None  # the declared value of samples that have no data
    mask: np.ndarray | None = None  # H×W×1 or H×W×C; False where there is no data
    is_alpha_mask: bool = False  # whether transparent pixels have no data, as in a GeoTIFF

    @property
    def color_channels(self) -> np.ndarray:
        """H×W×3, or H×W×1 for grayscale."""
        return self.pixels[..., self.get_channel_groups()[0]]

    @property
    def is_premultiplied(self) -> bool:
        return 1 in (self.tiff_tags.get("extrasamples") or ())

    @property
    def pixel_aspect_ratio(self) -> float:
        """A pixel's height divided by its width, according to the file's resolution."""
        if resolution := self.tiff_tags.get("resolution"):  # which may have no unit
            return float(np.divide(*resolution[0]) / np.divide(*resolution[1]))
        return float(self.dpi[0] / self.dpi[1]) if self.dpi and min(self.dpi) > 0 else 1.0

    def get_channel_groups(self) -> list[slice]:
        """Return the channels to restore: three colors together, others singly, and no alpha."""
        colors = [] if self.color_model is ColorModel.GRAY else [slice(0, 3)]
        others = range(3 * len(colors), self.pixels.shape[2] - self.alpha)
        return colors + [slice(channel, channel + 1) for channel in others]

    def get_valid_mask(self) -> np.ndarray | None:
        """Return H×W×C booleans, False where there is no data; None if all samples have data."""
        masks = [] if self.mask is None else [self.mask]
        if self.nodata is not None:
            masks.append(~_is_nodata(self.pixels, self.nodata))
        if self.is_alpha_mask:
            masks.append(self.pixels[..., -1:] != 0)
        if not masks or (valid_mask := reduce(np.logical_and, masks)).all():
            return None
        return np.broadcast_to(valid_mask, self.pixels.shape)

    def restore_nodata(self, result: np.ndarray, valid_mask: np.ndarray | None = None) -> None:
        """Make `result` have no data exactly where this page has none, in place.

        `result` is H×W×C, or larger by an integer factor. A valid sample that equals `nodata` is
        moved to the adjacent value. If `result` is `self.pixels`, pass the `valid_mask` from before
        it was modified.
        """
        if valid_mask is None and result is not self.pixels:
            valid_mask = self.get_valid_mask()
        nodata = None if self.nodata is None else _cast_nodata(self.nodata, result.dtype)
        if nodata is not None:
            result[result == nodata] = _get_adjacent_value(nodata)
        if valid_mask is None:
            return
        height, width, channel_count = self.pixels.shape
        scale = len(result) // height
        blocks = result.reshape(height, scale, width, scale, channel_count, copy=False)
        values = self.pixels[:, None, :, None] if nodata is None else nodata
        np.copyto(blocks, values, where=~valid_mask[:, None, :, None])

    def apply_orientation(self, orientation: int) -> Self:
        """Return the page rotated and flipped as the EXIF `orientation` specifies."""
        page = self
        if is_transposed := 5 <= orientation <= 8:
            tags = dict(self.tiff_tags)
            if "resolution" in tags:
                tags["resolution"] = tags["resolution"][::-1]
            page = replace(self, dpi=self.dpi and self.dpi[::-1], tiff_tags=tags)

        def transform_array(array: np.ndarray) -> np.ndarray:
            transposed = array.swapaxes(0, 1) if is_transposed else array
            return np.flip(transposed, _FLIPPED_AXES.get(orientation, ()))

        mask = None if self.mask is None else transform_array(self.mask)
        return replace(page, pixels=transform_array(self.pixels), mask=mask)


@dataclass(frozen=True)
class ImageData:
    """All pages of a file or an array."""

    pages: tuple[Page, ...]
    format: ImageFormat | None = None  # in which it is written by default
    lossy: bool = False
    metadata: dict[str, bytes] = field(default_factory=dict)  # EXIF, XMP, IPTC by libvips name
    tiff_options: dict[str, Any] = field(default_factory=dict)  # arguments of TiffWriter
    array_shape: tuple[int, ...] | None = None  # of the array that the pages represent
    warnings: tuple[str, ...] = ()  # about what writing the image will omit
    stack_axes: str = ""  # tifffile's letters for the leading axes of `array_shape`, such as "TZC"
    png_chunks: tuple[tuple[bytes, bytes], ...] = ()  # the type and data of ancillary chunks
    jpeg_comments: tuple[bytes, ...] = ()
    sidecars: dict[str, bytes] = field(default_factory=dict)  # by type, such as "world_file"
    rgb_indexes: tuple[int, ...] = (0, 1, 2)  # of the red, green and blue planes of a composite
    fill_value: Any = None  # of a masked array; None for any other source

    @classmethod
    def from_array(cls, array: np.ndarray) -> Self:
        """Read 2 channels as gray with alpha, 4 as RGBA, and 5 or more as separate channels."""
        if array.ndim not in (2, 3) or array.size == 0:
            raise InputError(f"expected an H×W or H×W×C array, got shape {array.shape}")
        pixels = np.atleast_3d(np.asarray(array))
        height, width, channel_count = pixels.shape
        if channel_count > MAX_ARRAY_CHANNELS:
            raise InputError(f"expected channels last (H×W×C), got shape {array.shape}")
        check_dtype(array.dtype)
        check_size(height * width, pixels.size)
        color_model = ColorModel.RGB if channel_count in (3, 4) else ColorModel.GRAY
        page = Page(pixels, color_model, alpha=channel_count in (2, 4))
        if not isinstance(array, np.ma.MaskedArray):
            return cls((page,), array_shape=array.shape)
        page = replace(page, mask=np.atleast_3d(~np.ma.getmaskarray(array)))
        return cls((page,), array_shape=array.shape, fill_value=array.fill_value)

    def to_array(self) -> np.ndarray:
        """Return H×W for grayscale, otherwise H×W×C, after the leading axes of a stack.

        An image from a masked array gives a masked array.
        """
        planes = [page.pixels for page in self.pages]
        if len({(plane.shape, plane.dtype) for plane in planes}) > 1:
            raise InputError("pages of different sizes do not form an array: use the command")
        array = planes[0] if len(planes) == 1 else np.stack(planes)
        if self.fill_value is not None and (mask := self.pages[0].mask) is not None:
            array = np.ma.MaskedArray(array, ~mask)
            if np.can_cast(self.fill_value.dtype, array.dtype):  # NumPy's default may not fit
                array.fill_value = self.fill_value
        if self.array_shape:
            return array.reshape(self.array_shape)
        return array[..., 0] if array.shape[-1] == 1 else array

    def merge_color_planes(self) -> Self:
        """Return RGB pages if color is stored as three grayscale channels; otherwise `self`.

        The channels are the samples of a page, or the "C" axis of a stack. This is for analysis:
        the result has no TIFF metadata.
        """
        if any(page.color_model is not ColorModel.GRAY for page in self.pages):
            return self
        order = list(self.rgb_indexes)
        if all(page.pixels.shape[2] == 3 and not page.alpha for page in self.pages):
            groups = [page.pixels[..., order] for page in self.pages]
        elif "C" in self.stack_axes and self.array_shape and self.pages[0].pixels.shape[2] == 1:
            indexes = np.arange(len(self.pages)).reshape(self.array_shape[: len(self.stack_axes)])
            indexes = np.moveaxis(indexes, self.stack_axes.index("C"), -1)
            if indexes.shape[-1] != 3:
                return self
            triples = indexes.reshape(-1, 3)[:, order]
            groups = [np.dstack([self.pages[i].pixels for i in triple]) for triple in triples]
        else:
            return self
        first = self.pages[0]
        pages = tuple(
            Page(pixels, ColorModel.RGB, dpi=first.dpi, nodata=first.nodata, mask=first.mask)
            for pixels in groups
        )
        return replace(self, pages=pages, array_shape=None, stack_axes="")


def get_white_level(dtype: np.dtype) -> float:
    return 1.0 if dtype.kind == "f" else float(np.iinfo(dtype).max)


def is_finite(values: np.ndarray) -> np.ndarray:
    """Return False for NaN, infinity, and nodata values so large that their sums overflow."""
    return np.asarray(np.abs(values) < _MAX_FINITE)


def check_size(pixel_count: int, sample_count: int = 0, what: str = "") -> None:
    """Raise InputError, with the prefix `what`, if a count exceeds its limit."""
    if pixel_count > MAX_PIXELS:
        raise InputError(
            f"{what}{pixel_count / 1e6:,.0f} megapixels exceeds the limit of "
            f"{MAX_PIXELS // 10**6:,}"
        )
    if sample_count > MAX_SAMPLES:
        raise InputError(f"{what}{sample_count:,} samples exceeds the limit of {MAX_SAMPLES:,}")


def check_dtype(dtype: np.dtype) -> None:
    if dtype.kind not in "uif":
        raise InputError(f"pixels of type {dtype} are not supported: use integers or floats")


def _cast_nodata(nodata: float, dtype: np.dtype) -> np.generic | None:
    """Return `nodata` as a scalar of `dtype`, or None if no sample can have that value."""
    if dtype.kind == "f":
        # Writers round the extreme float32 value, for example to -3.40282e+38.
        limit = float(np.finfo(dtype).max)
        if np.isfinite(nodata) and abs(nodata) > limit * (1 - 2e-6):
            nodata = np.copysign(limit, nodata)
    elif not (np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max and nodata == int(nodata)):
        return None
    value: np.generic = dtype.type(nodata)
    return value


def _is_nodata(pixels: np.ndarray, nodata: float) -> np.ndarray:
    value = _cast_nodata(nodata, pixels.dtype)
    if value is None:
        return np.zeros(pixels.shape, bool)
    is_equal = np.isnan(pixels) if np.isnan(value) else pixels == value
    if pixels.dtype.kind == "f" and abs(nodata) <= float(np.finfo(pixels.dtype).max):
        is_equal |= pixels == nodata  # the rounded value itself
    return np.asarray(is_equal)


def _get_adjacent_value(value: Any) -> Any:
    """Return the next value toward zero, or above zero for zero itself."""
    if value.dtype.kind == "f":
        return np.nextafter(value, 0, dtype=value.dtype) if value else np.finfo(value.dtype).tiny
    return value - 1 if value > 0 else value + 1
