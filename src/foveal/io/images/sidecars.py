"""The files beside an image that hold its georeference: world file, .prj, .aux.xml and .msk."""

import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from foveal.errors import InputError, wrap_parse_errors
from foveal.io.images.geotiff import parse_nodata
from foveal.io.images.image import ImageData

_MAX_SIDECAR_BYTES = 2**26
_UNSUPPORTED_SUFFIXES = (".rpb", "_rpc.txt", ".tab")
# Metadata domains of an .aux.xml file that describe the input's encoding or pixel grid.
_STALE_DOMAINS = ("IMAGE_STRUCTURE", "OVERVIEWS", "xml:ESRI")
_STALE_ELEMENTS = ("Histograms", "GDALRasterAttributeTable", "ColorTable")


def get_sidecar_suffixes(image_suffix: str) -> dict[str, str]:
    """Return what follows the stem in the name of each sidecar type that is written."""
    extension = image_suffix.lower().lstrip(".")
    return {
        "world_file": f".{extension[:1]}{extension[-1:]}w",
        "projection": ".prj",
        "auxiliary": f"{image_suffix}.aux.xml",
    }


def find_sidecars(path: Path) -> dict[str, Path]:
    """Return the sidecar files of the image at `path` that are written again, by type."""
    suffixes = {name: [suffix] for name, suffix in get_sidecar_suffixes(path.suffix).items()}
    suffixes["world_file"] += [f"{path.suffix}w", ".wld"]
    files = {name: _find_file(path, *options) for name, options in suffixes.items()}
    if not files["world_file"]:  # the .prj file may belong to a shapefile of the same name
        del files["projection"]
    return {name: file for name, file in files.items() if file}


def find_mask_file(path: Path) -> Path | None:
    return _find_file(path, f"{path.suffix}.msk")


def read_sidecars(path: Path) -> dict[str, bytes]:
    contents = {}
    for name, file in find_sidecars(path).items():
        if file.stat().st_size > _MAX_SIDECAR_BYTES:
            raise InputError(f"{file.name} exceeds the limit of {_MAX_SIDECAR_BYTES >> 20} MiB")
        contents[name] = file.read_bytes()
    return contents


def has_georeference(sidecars: dict[str, bytes]) -> bool:
    return "world_file" in sidecars or b"<GeoTransform" in sidecars.get("auxiliary", b"")


def attach_sidecars(image: ImageData, path: Path, sidecars: dict[str, bytes]) -> ImageData:
    """Return `image` with its sidecars, and with any nodata value that they declare."""
    contents = dict(sidecars)
    warnings = [
        f"the sidecar file {sidecar.name} was not carried over"
        for suffix in _UNSUPPORTED_SUFFIXES
        if (sidecar := _find_file(path, suffix))
    ]
    pages = image.pages
    if "auxiliary" in contents:
        try:
            root = ElementTree.fromstring(contents["auxiliary"])
        except ElementTree.ParseError, ValueError, LookupError:
            warnings.append("the .aux.xml file is not valid XML, and was not carried over")
            root = ElementTree.Element("PAMDataset")
        _remove_stale_elements(root)
        contents["auxiliary"] = ElementTree.tostring(root, "utf-8")
        if (nodata := parse_nodata(root.findtext("PAMRasterBand/NoDataValue"))) is not None:
            pages = (replace(pages[0], nodata=nodata), *pages[1:])
    return replace(image, pages=pages, sidecars=contents, warnings=(*image.warnings, *warnings))


def scale_sidecars(sidecars: dict[str, bytes], scale: int) -> dict[str, bytes]:
    """Return the sidecars of an image that is `scale` times as large."""
    scaled = dict(sidecars)
    if "world_file" in sidecars:
        with wrap_parse_errors("corrupt world file: expected six numbers", detailed=False):
            scaled["world_file"] = _scale_world_file(sidecars["world_file"], scale)
    if "auxiliary" in sidecars:
        with wrap_parse_errors("corrupt .aux.xml file"):
            scaled["auxiliary"] = _scale_auxiliary_file(sidecars["auxiliary"], scale)
    return scaled


def _find_file(path: Path, *suffixes: str) -> Path | None:
    names = (path.stem + case for suffix in suffixes for case in (suffix, suffix.upper()))
    return next((file for name in names if (file := path.with_name(name)).is_file()), None)


def _remove_stale_elements(parent: ElementTree.Element, depth: int = 0) -> None:
    parent[:] = [
        child
        for child in parent
        if child.tag not in _STALE_ELEMENTS
        and child.get("domain") not in _STALE_DOMAINS
        and not child.get("key", "").startswith("STATISTICS_")
    ]
    if depth < 2:  # dataset, band, metadata
        for child in parent:
            _remove_stale_elements(child, depth + 1)


def _scale_world_file(content: bytes, scale: int) -> bytes:
    words = content.decode("utf-8-sig").replace(",", ".").split()
    x_step, y_step, center = np.array(words[:6], float).reshape(3, 2)
    # The last two numbers locate the center of the top-left pixel, not its corner.
    center += (x_step + y_step) * (1 / scale - 1) / 2
    values = np.concatenate([x_step / scale, y_step / scale, center])
    return "".join(f"{np.format_float_positional(v, trim='0')}\n" for v in values).encode()


def _scale_auxiliary_file(content: bytes, scale: int) -> bytes:
    root = ElementTree.fromstring(content)
    for element in root.iter("GeoTransform"):
        values = np.array((element.text or "").split(","), float)
        values[[1, 2, 4, 5]] /= scale
        element.text = ", ".join(map(repr, values.tolist()))
    for point in root.iter("GCP"):
        for name in ("Pixel", "Line"):
            point.set(name, repr(float(point.attrib[name]) * scale))
    for item in root.iterfind("Metadata[@domain='RPC']/MDI"):
        if match := re.fullmatch(r"(?:LINE|SAMP)_(OFF|SCALE)", item.get("key", "")):
            shift = (scale - 1) / 2 if match[1] == "OFF" else 0
            item.text = repr(float((item.text or "").split()[0]) * scale + shift)
    scaled: bytes = ElementTree.tostring(root, "utf-8")
    return scaled
