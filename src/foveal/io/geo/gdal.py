"""Opening datasets with GDAL, with its network access disabled."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from xml.etree import ElementTree

import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from foveal.errors import InputError, prefix_errors
from foveal.io.diagnostics import ignore_warnings
from foveal.io.formats import ImageFormat, detect_format
from foveal.io.geo.formats import detect_geo_driver, reject_unsupported_raster

MIN_CACHE_BYTES = 48 * 2**20
_SETTINGS = {
    # Sidecar files can contain URLs too. No URL has this name, and curl rejects this proxy.
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_HTTP_PROXY": "offline://none",
    "GDAL_HTTPS_PROXY": "offline://none",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "YES",  # otherwise a truncated JPEG is padded with gray
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # the optimization ignores truncation
}
_FILE_REFERENCE_KEY = re.compile(r"source(filename|dataset)|\w*(dataset|filename|path)", re.I)
_MAX_VRT_DEPTH = 8
_HEADER_SIZE = 2048  # bytes; GDAL identifies a format by the first 1,024


@contextmanager
def gdal_environment(cache_bytes: int = MIN_CACHE_BYTES) -> Iterator[None]:
    """Configure GDAL for one call, and convert its errors to InputError."""
    try:
        with rasterio.Env(GDAL_CACHEMAX=cache_bytes, **_SETTINGS):
            yield
    except RasterioError as error:
        raise InputError(f"corrupt or truncated raster: {error.__cause__ or error}") from error


def open_dataset(path: Path) -> rasterio.DatasetReader:
    if re.search(r"[\ud800-\udfff]", str(path.absolute())):
        raise InputError("the path is not valid Unicode, which GDAL requires: rename the file")
    list_vrt_sources(path)
    with (
        gdal_environment(),
        ignore_warnings(NotGeoreferencedWarning),
    ):
        return rasterio.open(path.absolute(), driver=select_driver(path))


def reject_file_references(path: Path) -> None:
    """Raise InputError if an uploaded file would make GDAL read other files."""
    with path.open("rb") as file:
        has_references = (
            b"<VRTDataset" in file.read(_HEADER_SIZE) or detect_geo_driver(path) == "VRT"
        )
    if not has_references:
        with suppress(InputError), open_dataset(path) as dataset, gdal_environment():
            directories = {Path(name).parent for name in dataset.files}
            has_references = len(directories) > 1 or bool(dataset.tags(ns="OVERVIEWS"))
    if has_references:
        raise InputError("the file references other files, as a VRT does: upload the tiles instead")


def list_vrt_sources(path: Path, depth: int = 0) -> list[Path]:
    """Return a VRT's source files, recursively. Each must be a local image file."""
    if select_driver(path) != "VRT":
        return []
    if depth > _MAX_VRT_DEPTH:
        raise InputError(f"the VRT references itself, or its depth exceeds {_MAX_VRT_DEPTH}")
    sources = []
    for source in dict.fromkeys(_iter_file_references(path)):
        with prefix_errors(source):
            sources += [source, *list_vrt_sources(source, depth + 1)]
    return sources


def select_driver(path: Path) -> str:
    if driver := detect_geo_driver(path):
        return driver
    reject_unsupported_raster(path)
    image_format = detect_format(path, "VRT, JPEG 2000, ERDAS Imagine, NITF, ENVI, ")
    return "GTiff" if image_format is ImageFormat.TIFF else image_format.upper()


def _iter_file_references(vrt: Path) -> Iterator[Path]:
    try:
        root = ElementTree.parse(vrt).getroot()
    except ElementTree.ParseError as error:
        raise InputError(f"corrupt VRT file: {error}") from error
    for element in root.iter():
        # GDAL treats an attribute as an element of the same name, in any letter case.
        attributes = {key.lower(): value for key, value in element.items()}
        is_relative = attributes.get("relativetovrt", "0") != "0"
        content = (element.tag.rpartition("}")[2], element.text or "")
        for key, name in (content, *attributes.items()):
            if _FILE_REFERENCE_KEY.fullmatch(key) and name.strip():
                file = vrt.parent / name.strip() if is_relative else Path(name.strip())
                if name.strip().startswith("/vsi") or "://" in name or not file.is_file():
                    raise InputError(f"the VRT references {name}, which is not a local file")
                yield file
