"""Identifying the raster formats that only GIS software writes."""

import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from foveal.errors import InputError
from foveal.io.formats import is_image_file

_HEADER_SIZE = 132
_SIGNATURES = {  # by GDAL driver
    "VRT": rb".*<VRTDataset",
    "JP2OpenJPEG": rb"\x00\x00\x00\x0cjP  |\xff\x4f\xff\x51",
    "HFA": rb"EHFA_HEADER_TAG",
    "NITF": rb"N[IS][TI]F0[12]\.",
}
_RAW_SUFFIXES = ("", ".bil", ".bip", ".bsq", ".dat", ".img", ".bin")  # described by a .hdr file
_UNSUPPORTED_SUFFIXES = {
    ".ecw": "ECW",
    ".ers": "ER Mapper",
    ".hdf": "HDF",
    ".kea": "KEA",
    ".mbtiles": "MBTiles",
    ".nc": "netCDF",
    ".pix": "PCIDSK",
    ".sid": "MrSID",
}
_RASTER_SUFFIXES = (".vrt", ".img", ".ntf", ".j2k", ".bil", ".bip", ".bsq", *_UNSUPPORTED_SUFFIXES)
# Overviews and masks have a raster's signature, but are parts of another file.
_AUXILIARY_SUFFIXES = (".ovr", ".msk", ".xml", ".rrd", ".aux")


def detect_geo_driver(path: Path) -> str | None:
    """Return the GDAL driver of a GIS raster, or None for any other file, such as a TIFF."""
    if path.is_fifo():  # opening it would block
        return None
    with path.open("rb") as file:
        header = file.read(_HEADER_SIZE)
    for driver, signature in _SIGNATURES.items():
        if re.match(signature, header, re.S):
            return driver
    suffix = path.suffix.lower()
    if suffix == ".vrt" and b"<" in header[:4]:
        return "VRT"
    if suffix == ".gpkg" and _has_raster_tiles(path):
        return "GPKG"
    if suffix in _RAW_SUFFIXES and (header_path := find_raw_header(path)):
        with header_path.open("rb") as file:
            return "ENVI" if file.read(4) == b"ENVI" else "EHdr"
    return None


def reject_unsupported_raster(path: Path) -> None:
    if name := _UNSUPPORTED_SUFFIXES.get(path.suffix.lower()):
        raise InputError(f"{name} is not supported: convert it to GeoTIFF with gdal_translate")


def is_raster_file(path: Path) -> bool:
    """Return whether a file in a directory gets a result row, which may be an error."""
    suffix = path.suffix.lower()
    if suffix in _AUXILIARY_SUFFIXES:
        return False
    return suffix in _RASTER_SUFFIXES or is_image_file(path) or bool(detect_geo_driver(path))


def find_raw_header(path: Path) -> Path | None:
    names = (stem + suffix for stem in (path.stem, path.name) for suffix in (".hdr", ".HDR"))
    return next(filter(Path.is_file, map(path.with_name, names)), None)


def _has_raster_tiles(path: Path) -> bool:
    uri = f"{path.absolute().as_uri()}?immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as database:
        query = "SELECT 1 FROM gpkg_contents WHERE data_type = 'tiles'"
        return database.execute(query).fetchone() is not None
    return False
