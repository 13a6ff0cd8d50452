"""Rasters that are read in windows: files through GDAL, and arrays."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from foveal.errors import InputError
from foveal.io.formats import HeifFormat
from foveal.io.geo.formats import detect_geo_driver
from foveal.io.geo.gdal import (
    MIN_CACHE_BYTES,
    gdal_environment,
    list_vrt_sources,
    open_dataset,
    select_driver,
)
from foveal.io.geo.georeference import Georeference, parse_earth_crs
from foveal.io.images import vips
from foveal.io.images.image import ColorModel, Page, check_dtype
from foveal.io.images.read_write import convert_cmyk_to_rgb, read_image

MAX_RASTER_PIXELS = 20_000_000_000
_CACHED_ROWS = 2200
_MAX_CACHE_BYTES = 320 * 2**20
SIDECAR_SUFFIXES = (
    ".prj",
    ".hdr",
    ".wld",
    ".jgw",
    ".jpgw",
    ".pgw",
    ".pngw",
    ".tfw",
    ".tifw",
    ".j2w",
    ".bpw",
)
RGB = ("red", "green", "blue")


class Raster(Protocol):
    shape: tuple[int, int]
    dtype: np.dtype
    band_names: Sequence[str]  # red, green, blue, alpha, or anything else
    georeference: Georeference | None

    def read(
        self, rows: slice, columns: slice, bands: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return C×H×W samples and an H×W validity mask, which is None if all are valid."""


class ArrayRaster:
    georeference: Georeference | None = None

    def __init__(self, page: Page) -> None:
        self._page = page
        self._valid_mask = page.get_valid_mask()
        height, width, band_count = page.pixels.shape
        self.shape = (height, width)
        self.dtype = page.pixels.dtype
        names = [""] * band_count
        if page.color_model is ColorModel.RGB:
            names[:3] = RGB
        if page.alpha:
            names[-1] = "alpha"
        self.band_names: Sequence[str] = names

    def read(
        self, rows: slice, columns: slice, bands: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        window = self._page.pixels[rows, columns].transpose(2, 0, 1)
        masks = []
        if self._page.alpha and len(window) - 1 not in bands:
            masks.append(window[-1] > 0)
        if self._valid_mask is not None:
            masks.append(self._valid_mask[rows, columns][..., list(bands)].any(2))
        valid = np.logical_and.reduce(masks) if masks else None
        return np.stack([window[band] for band in bands]), valid


class FileRaster:
    def __init__(self, path: Path) -> None:
        self._file = file = open_dataset(path)
        if not file.count:
            raise InputError("the raster has no bands")
        self.shape: tuple[int, int] = file.shape
        if file.width * file.height > MAX_RASTER_PIXELS:
            limit = MAX_RASTER_PIXELS // 10**9
            raise InputError(
                f"{file.width:,}×{file.height:,} exceeds the limit of {limit} gigapixels"
            )
        self.dtype = np.dtype(file.dtypes[0].replace("complex_int16", "complex64"))
        check_dtype(self.dtype)
        # A strip spans the raster's width, so a whole row of windows must stay decoded.
        is_tiled = file.driver != "VRT" and file.block_shapes[0][1] < file.width
        row_bytes = 0 if is_tiled else file.width * file.count * self.dtype.itemsize
        self._cache_bytes = min(max(_CACHED_ROWS * row_bytes, MIN_CACHE_BYTES), _MAX_CACHE_BYTES)
        with gdal_environment():
            self._palette = self._read_palette()
            self.band_names: Sequence[str] = self._read_band_names()
            self.georeference = self._read_georeference(path)
            self.nodata: float | None = file.nodata
            self.has_palette = self._palette is not None
            self._mask_flags = file.mask_flag_enums[0]
            self.is_masked = MaskFlags.all_valid not in self._mask_flags

    def read(
        self, rows: slice, columns: slice, bands: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        window = Window.from_slices(rows, columns)
        with gdal_environment(self._cache_bytes):
            if self._palette is not None:
                colors = self._palette[:, self._file.read(1, window=window)]
                return colors[list(bands)], colors[3] > 0
            indexes = [band + 1 for band in bands]
            return self._file.read(indexes, window=window), self._read_valid_mask(indexes, window)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return FileRaster, (Path(self._file.name),)

    def _read_valid_mask(self, indexes: list[int], window: Window) -> np.ndarray | None:
        masks = [self._file.read_masks(indexes, window=window).any(0)] if self.is_masked else []
        alpha = [number for number, name in enumerate(self.band_names, 1) if name == "alpha"]
        if (
            alpha and MaskFlags.alpha not in self._mask_flags
        ):  # GDAL applies it only in some layouts
            masks.append(self._file.read(alpha[0], window=window) > 0)
        if alpha and alpha[0] in indexes:  # then it is a measured band, such as near infrared
            return None
        return np.logical_and.reduce(masks) if masks else None

    def _read_palette(self) -> np.ndarray | None:
        if self._file.colorinterp[0] is not ColorInterp.palette:
            return None
        palette = np.zeros((4, np.iinfo(self.dtype).max + 1), np.uint8)
        for index, color in self._file.colormap(1).items():
            palette[:, index] = color
        self.dtype = palette.dtype
        return palette

    def _read_band_names(self) -> list[str]:
        """Prefer band descriptions, since writers mark any three 8-bit bands as RGB."""
        if self._palette is not None:
            return [*RGB, "alpha"]
        descriptions = [(text or "").strip().lower() for text in self._file.descriptions]
        interpretations = [color.name for color in self._file.colorinterp]
        return descriptions if set(RGB) <= set(descriptions) else interpretations

    def _read_georeference(self, path: Path) -> Georeference | None:
        transform = self._file.transform
        if transform.is_identity or transform.is_degenerate:
            return None
        if self._file.crs:
            return Georeference(transform, parse_earth_crs(self._file.crs.to_wkt()))
        texts = (file.read_text("utf-8-sig", "replace") for file in _find_sidecars(path, ".prj"))
        return Georeference(transform, next(map(parse_earth_crs, texts), None))


def open_raster(path: Path) -> Raster:
    if not _is_heif_file(path):
        raster = FileRaster(path)
        if raster.georeference or detect_geo_driver(path) or not vips.is_rotated_or_cmyk(path):
            return raster
    return ArrayRaster(convert_cmyk_to_rgb(read_image(path)).pages[0])


def is_georeferenced(path: Path) -> bool:
    """Return whether `open_raster` gives a georeference, without decoding any pixel."""
    return not _is_heif_file(path) and FileRaster(path).georeference is not None


def _is_heif_file(path: Path) -> bool:
    return select_driver(path).lower() in HeifFormat


def list_dependency_files(path: Path) -> list[Path]:
    """Return the other files that a raster's pixels or georeference may depend on."""
    files = [path, *list_vrt_sources(path)]
    sidecars = (
        sidecar
        for file in files
        for sidecar in _find_sidecars(file, *SIDECAR_SUFFIXES, f"{file.suffix}.msk")
    )
    return [*files[1:], *sidecars]


def _find_sidecars(path: Path, *suffixes: str) -> list[Path]:
    variants = (variant for suffix in suffixes for variant in (suffix, suffix.upper()))
    return [file for suffix in variants if (file := path.with_name(path.stem + suffix)).is_file()]
