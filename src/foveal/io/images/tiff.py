"""TIFF files, page by page, so that ImageJ, OME and GeoTIFF descriptions remain valid."""

from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import (
    COMPRESSION,
    EXTRASAMPLE,
    FILETYPE,
    PHOTOMETRIC,
    PLANARCONFIG,
    RESUNIT,
    TiffPage,
)

from foveal.errors import InputError, wrap_parse_errors
from foveal.io.diagnostics import disable_stderr_logging
from foveal.io.formats import RAW_UNSUPPORTED_MESSAGE, ImageFormat
from foveal.io.images import tiff_tags
from foveal.io.images.geotiff import GEOREFERENCE_TAGS, NODATA_TAG, parse_nodata
from foveal.io.images.image import (
    ColorModel,
    ImageData,
    Page,
    check_dtype,
    check_size,
    get_white_level,
)
from foveal.io.images.xml_metadata import detach_ome_xml

_COLOR_MODELS = {
    PHOTOMETRIC.MINISBLACK: ColorModel.GRAY,
    PHOTOMETRIC.MINISWHITE: ColorModel.GRAY,
    PHOTOMETRIC.PALETTE: ColorModel.GRAY,
    PHOTOMETRIC.RGB: ColorModel.RGB,
    PHOTOMETRIC.SEPARATED: ColorModel.CMYK,
}
_UNITS_PER_INCH = {RESUNIT.INCH: 1.0, RESUNIT.CENTIMETER: 2.54}
_MAX_CLASSIC_TIFF_BYTES = 2**32 - 2**26
_MIN_OPAQUE_FRACTION = 0.1  # of the nonzero samples of an alpha channel
_CORRUPT_MESSAGE = "corrupt or truncated TIFF file"


def read_tiff(path: Path, apply_orientation: bool = True) -> ImageData:
    with (
        path.open("rb") as stream,
        disable_stderr_logging("tifffile"),
        wrap_parse_errors(_CORRUPT_MESSAGE),
        # An OME description may reference other files, which must not be opened.
        tifffile.TiffFile(stream, _multifile=False) as file,
    ):
        return _read_file(file, path.name, apply_orientation)


def write_tiff(image: ImageData, path: Path) -> None:
    is_bigtiff = sum(page.pixels.nbytes for page in image.pages) > _MAX_CLASSIC_TIFF_BYTES
    with (
        disable_stderr_logging("tifffile"),
        tifffile.TiffWriter(path, bigtiff=is_bigtiff, ome=False, **image.tiff_options) as file,
    ):
        for page in image.pages:
            _write_page(file, page)


def _write_page(file: tifffile.TiffWriter, page: Page) -> None:
    tags = _get_default_tags(page) | page.tiff_tags
    if np.max(tags["resolution"] or 0) >= 2**32:
        raise InputError("the pixel size is smaller than a TIFF can record")
    pixels = page.pixels
    if tags["photometric"] == PHOTOMETRIC.MINISWHITE:
        pixels = _invert_pixels(pixels)
    if pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    elif tags["planarconfig"] == PLANARCONFIG.SEPARATE:
        pixels = np.moveaxis(pixels, 2, 0)
    file.write(pixels, metadata=None, iccprofile=page.icc, software="Foveal", **tags)
    if page.mask is not None:
        file.write(
            page.mask.any(2),
            photometric=PHOTOMETRIC.MASK,
            subfiletype=FILETYPE.MASK,
            compression=COMPRESSION.ADOBE_DEFLATE,
            metadata=None,
        )


def _read_file(file: tifffile.TiffFile, file_name: str, apply_orientation: bool) -> ImageData:
    stored_pages = [page.aspage() for page in file.pages]
    full_pages = _select_full_resolution_pages(file, stored_pages)
    data_pages = [page for page in full_pages if not _is_mask(page)]
    series = file.series[0]
    if series.is_truncated or any(page.imagedepth > 1 for page in full_pages):
        raise InputError("a stack stored as one TIFF page is not supported: save a page per plane")

    pages: list[Page] = []
    warnings = []
    for stored in full_pages:
        if not _is_mask(stored):
            page, warning = _classify_last_channel(_read_page(stored, file), stored)
            pages.append(page)
            warnings += [warning] if warning else []
        else:  # it belongs to the preceding page
            pages[-1] = replace(pages[-1], mask=_read_mask(stored, pages[-1]))
    for index, stored in enumerate(data_pages):
        # A georeference describes the pixels as they are stored.
        if apply_orientation and not _is_georeferenced(stored):
            pages[index] = pages[index].apply_orientation(stored.tags.valueof("Orientation", 1))

    first = stored_pages[0]
    dropped = tiff_tags.list_dropped_tags(data_pages)
    if len(full_pages) < len(stored_pages) or first.subifds:
        dropped.insert(0, "overviews")
    if file.is_ome:
        description, is_multifile = detach_ome_xml(first.description, file_name)
        tags = pages[0].tiff_tags | {"description": description.encode() or None}
        pages[0] = replace(pages[0], tiff_tags=tags)
        dropped += ["OME references to other files"] if is_multifile else []
    if dropped:
        warnings.append(f"the TIFF file's {', '.join(dropped)} could not be carried over")

    is_stack = len(pages) > 1 and series.size == sum(page.pixels.size for page in pages)
    page_shape = pages[0].pixels.shape[: 2 if pages[0].pixels.shape[2] == 1 else 3]
    return ImageData(
        tuple(pages),
        ImageFormat.TIFF,
        tiff_options={"byteorder": file.byteorder},  # the copied tags are in this byte order
        array_shape=(*series.shape[: -first.ndim], *page_shape) if is_stack else None,
        stack_axes=series.axes[: -first.ndim] if is_stack else "",
        warnings=tuple(dict.fromkeys(warnings)),
        rgb_indexes=tiff_tags.read_rgb_indexes(file),
    )


def _select_full_resolution_pages(file: tifffile.TiffFile, pages: list[TiffPage]) -> list[TiffPage]:
    """Return the pages that are not overviews, after validating their headers."""
    # tifffile reads a file that is truncated between pages as a shorter stack.
    file.filehandle.seek(file.pages.next_page_offset or 0)
    if not pages or file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        raise InputError(f"{_CORRUPT_MESSAGE} (pages are missing)")
    if not all(isinstance(size, int) for page in pages for size in (*page.shaped, *page.chunks)):
        # Multiplying a tuple by another size would repeat it until memory runs out.
        raise InputError(f"{_CORRUPT_MESSAGE} (a size is not a number)")
    first = pages[0]
    if first.is_dng or first.photometric == PHOTOMETRIC.CFA or (first.is_reduced and first.subifds):
        raise InputError(RAW_UNSUPPORTED_MESSAGE)
    full_pages = [page for page in pages if not page.is_reduced] or pages
    pixel_count = sum(
        page.imagewidth * page.imagelength for page in full_pages if not _is_mask(page)
    )
    check_size(pixel_count, sum(page.size for page in full_pages))
    for page in full_pages:
        _check_data_size(page, file.filehandle.size)
    return full_pages


def _check_data_size(page: TiffPage, file_size: int) -> None:
    """Reject a page whose header declares more data than exists; tifffile would pad it."""
    check_size(0, prod(page.chunks), what="a tile of ")
    counts = page.databytecounts
    is_raw = page.compression == COMPRESSION.NONE and all(counts) and not page.is_subsampled
    is_short = is_raw and 8 * sum(counts) < page.size * np.min(page.bitspersample)
    if is_short or len(counts) < prod(page.chunked) or max(counts) > file_size:
        raise InputError(f"{_CORRUPT_MESSAGE} (it contains less data than its header declares)")


def _is_mask(page: TiffPage) -> bool:
    return page.photometric == PHOTOMETRIC.MASK


def _is_georeferenced(page: TiffPage) -> bool:
    return any(code in page.tags for code in GEOREFERENCE_TAGS)


def _read_samples(page: TiffPage) -> np.ndarray:
    samples = page.asarray(squeeze=False)[:, 0]
    return np.moveaxis(samples, 0, 2).reshape(page.imagelength, page.imagewidth, -1)


def _read_mask(stored: TiffPage, page: Page) -> np.ndarray:
    if (stored.imagelength, stored.imagewidth) != page.pixels.shape[:2]:
        raise InputError(f"{_CORRUPT_MESSAGE} (the mask's size differs from the image's)")
    mask = np.asarray(_read_samples(stored).any(2, keepdims=True))
    return mask if page.mask is None else mask & page.mask


def _read_page(stored: TiffPage, file: tifffile.TiffFile) -> Page:
    photometric = PHOTOMETRIC(stored.photometric)
    if photometric == PHOTOMETRIC.YCBCR and stored.compression == COMPRESSION.JPEG:
        photometric = PHOTOMETRIC.RGB  # the codec converts it
    if photometric not in _COLOR_MODELS:
        raise InputError(f"{photometric.name} color is not supported: convert the TIFF to RGB")
    pixels = samples = _read_samples(stored)
    tags = tiff_tags.read_write_arguments(stored)
    if file.is_imagej:  # ImageJ reads a stack as one uncompressed block
        tags |= {"contiguous": True, "compression": None}

    # GDAL writes MINISBLACK if the palette is added after the pixels.
    is_indexed = photometric == PHOTOMETRIC.PALETTE or (
        _is_georeferenced(stored) and pixels.shape[2] == 1
    )
    if is_indexed and (colormap := stored.colormap) is not None:
        if file.is_imagej:  # a display table over measured intensities
            tags["colormap"] = colormap
        else:
            palette = colormap >> 8 if colormap.max() > 255 else colormap
            pixels = palette.T.astype(np.uint8)[pixels[..., 0].astype(np.uint16)]
            photometric = PHOTOMETRIC.RGB
    elif stored.bitspersample < 8:
        gain = np.float32(255 / (2**stored.bitspersample - 1))
        pixels = (pixels * gain).round().astype(np.uint8)
    check_dtype(pixels.dtype)
    if photometric == PHOTOMETRIC.MINISWHITE:
        pixels = _invert_pixels(pixels)
    tags["photometric"] = photometric

    color_model = _COLOR_MODELS[photometric]
    if pixels.shape[2] < color_model.value + len(stored.extrasamples):
        raise InputError(f"{_CORRUPT_MESSAGE} (too few samples for {color_model.name})")
    has_alpha = bool(stored.extrasamples) and stored.extrasamples[-1] != EXTRASAMPLE.UNSPECIFIED
    unit = _UNITS_PER_INCH.get(RESUNIT(stored.resolutionunit), 0) if "resolution" in tags else 0
    dpi = (stored.resolution[0] * unit, stored.resolution[1] * unit)
    nodata = parse_nodata(stored.tags.valueof(NODATA_TAG))
    mask = None
    if nodata is not None and pixels is not samples:  # it refers to the values before conversion
        tags["extratags"] = [tag for tag in tags["extratags"] if tag[0] != NODATA_TAG]
        mask = samples != nodata
        nodata = None
    valid_dpi = dpi if min(dpi) > 0 else None
    return Page(pixels, color_model, has_alpha, stored.iccprofile, valid_dpi, tags, nodata, mask)


def _classify_last_channel(page: Page, stored: TiffPage) -> tuple[Page, str | None]:
    """Distinguish alpha from a measured channel, which tifffile and GDAL mark as alpha by default.

    Most nonzero samples of an alpha channel are opaque. Return a warning if they are not.
    """
    if not page.alpha or page.is_premultiplied:
        return page, None
    if tiff_tags.has_channel_axis(stored):
        return replace(page, color_model=ColorModel.GRAY, alpha=False), None
    channel = page.pixels[..., -1]
    opaque_count = np.count_nonzero(channel == channel.max())
    if opaque_count >= _MIN_OPAQUE_FRACTION * np.count_nonzero(channel):
        return replace(page, is_alpha_mask=_is_georeferenced(stored)), None
    name = f"channel {page.pixels.shape[2]} is marked as alpha but is rarely opaque"
    if channel.dtype == np.uint8 and not _is_georeferenced(stored):
        return page, f"{name}: it was read as alpha"
    return replace(page, alpha=False), f"{name}: it was read as a measured channel"


def _get_default_tags(page: Page) -> dict[str, Any]:
    """Return the tags for a page that was read from another format."""
    return {
        "photometric": next(
            tag for tag, model in _COLOR_MODELS.items() if model is page.color_model
        ),
        "planarconfig": PLANARCONFIG.CONTIG if page.pixels.shape[2] > 1 else None,
        "extrasamples": [EXTRASAMPLE.UNASSALPHA] if page.alpha else None,
        "resolution": page.dpi,
    }


def _invert_pixels(pixels: np.ndarray) -> np.ndarray:
    return get_white_level(pixels.dtype) - pixels if pixels.dtype.kind == "f" else ~pixels
