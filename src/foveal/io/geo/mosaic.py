"""Merging adjacent georeferenced tiles into one virtual raster (VRT)."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
import shapely
from affine import Affine
from rasterio.dtypes import dtype_rev, typename_fwd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from foveal.errors import InputError
from foveal.io.geo.fill import probe_collar_value
from foveal.io.geo.georeference import Georeference
from foveal.io.geo.raster import FileRaster

_CRS_TOLERANCE_DEGREES = 1e-7
_MAX_GAP_PIXELS = 2  # between tiles that count as adjacent


@dataclass(frozen=True)
class _TileProfile:
    """The properties that must be equal for tiles to be merged."""

    crs: str | None
    dtype: str
    band_names: tuple[str, ...]
    nodata: str | None  # as text, since NaN is not equal to itself


@dataclass(frozen=True)
class _Tile:
    path: Path
    shape: tuple[int, int]
    transform: Affine
    is_masked: bool
    has_palette: bool
    collar_value: float | None  # an undeclared fill other than 0

    @property
    def bounds(self) -> tuple[float, ...]:
        right, bottom = self.transform @ self.shape[::-1]
        return self.transform.c, bottom, right, self.transform.f


def find_mosaics(files: Iterable[Path], directory: Path) -> Iterator[tuple[list[Path], bytes]]:
    """Yield each group of two or more adjacent tiles, with a VRT to store in `directory`."""
    tiles_by_profile: dict[_TileProfile, list[_Tile]] = defaultdict(list)
    for file in files:
        with suppress(InputError, OSError):  # it will be reported as an input of its own
            raster = FileRaster(file)
            if (georeference := raster.georeference) and _is_north_up(georeference.transform):
                nodata = None if raster.nodata is None else str(raster.nodata)
                profile = _TileProfile(
                    _find_equivalent_crs(georeference, tiles_by_profile),
                    raster.dtype.name,
                    tuple(raster.band_names),
                    nodata,
                )
                properties = (
                    raster.shape,
                    georeference.transform,
                    raster.is_masked,
                    raster.has_palette,
                    None if raster.is_masked or raster.has_palette else probe_collar_value(raster),
                )
                tiles_by_profile[profile].append(_Tile(file, *properties))
    for profile, tiles in tiles_by_profile.items():
        for group in _group_adjacent_tiles(tiles):
            if len(group) > 1:
                yield [tile.path for tile in group], _build_vrt(group, profile, directory)


def _find_equivalent_crs(
    georeference: Georeference, profiles: Iterable[_TileProfile]
) -> str | None:
    """Return the CRS of a profile that locates this tile identically, whatever its WKT says."""
    if georeference.crs:
        pixels = np.array([(0, 0), (1000, 0), (0, 1000)], float)
        for crs in dict.fromkeys(profile.crs for profile in profiles):
            if crs == georeference.crs or (
                crs
                and np.allclose(
                    replace(georeference, crs=crs).to_lonlat(pixels),
                    georeference.to_lonlat(pixels),
                    rtol=0,
                    atol=_CRS_TOLERANCE_DEGREES,
                )
            ):
                return crs
    return georeference.crs


def _is_north_up(transform: Affine) -> bool:
    return bool(transform.b == transform.d == 0 and transform.a > 0 > transform.e)


def _group_adjacent_tiles(tiles: list[_Tile]) -> list[list[_Tile]]:
    boxes = [shapely.box(*tile.bounds) for tile in tiles]
    gaps = [_MAX_GAP_PIXELS * tile.transform.a for tile in tiles]
    pairs = shapely.STRtree(boxes).query(boxes, "dwithin", gaps)
    group_count, labels = connected_components(coo_array((np.ones(pairs.shape[1]), tuple(pairs))))
    groups: list[list[_Tile]] = [[] for _ in range(group_count)]
    for tile, label in zip(tiles, labels, strict=True):
        groups[label].append(tile)
    return groups


def _build_vrt(tiles: list[_Tile], profile: _TileProfile, directory: Path) -> bytes:
    """Return the VRT's XML, on the grid of the highest-resolution tile."""
    lefts, bottoms, rights, tops = zip(*(tile.bounds for tile in tiles), strict=True)
    finest = min((tile.transform for tile in tiles), key=lambda transform: transform.a)
    grid = Affine(finest.a, 0, min(lefts), 0, finest.e, max(tops))
    width, height = (str(round(size)) for size in ~grid @ (max(rights), min(bottoms)))
    root = Element("VRTDataset", rasterXSize=width, rasterYSize=height)
    if profile.crs:
        _add_element(root, "SRS", profile.crs)
    _add_element(root, "GeoTransform", ", ".join(map(repr, grid.to_gdal())))
    for number, name in enumerate(profile.band_names, 1):
        data_type = typename_fwd[dtype_rev[profile.dtype]]
        band = SubElement(root, "VRTRasterBand", dataType=data_type, band=str(number))
        _add_element(band, "ColorInterp", name.title() or "Undefined")
        if profile.nodata:
            _add_element(band, "NoDataValue", profile.nodata)
        # A tile with a collar is drawn twice: first whole, below all others, since a saturated
        # sample of its imagery can equal the collar's value; then without that value.
        underlays = [replace(tile, collar_value=None) for tile in tiles if tile.collar_value]
        for tile in (*underlays, *tiles):
            band.append(_build_source(tile, number, grid, profile, directory))
    indent(root)
    return tostring(root, "unicode").encode()


def _build_source(
    tile: _Tile, band: int, grid: Affine, profile: _TileProfile, directory: Path
) -> Element:
    source = Element("ComplexSource")
    path = tile.path.parent.resolve() / tile.path.name
    vrt_directory = directory.resolve()
    is_relative = path.drive == vrt_directory.drive
    name = os.path.relpath(path, vrt_directory) if is_relative else path
    _add_element(source, "SourceFilename", name).set("relativeToVRT", str(int(is_relative)))
    _add_element(source, "SourceBand", 1 if tile.has_palette else band)
    left, bottom, right, top = tile.bounds
    first, last = np.rint([~grid @ (left, top), ~grid @ (right, bottom)]).astype(int)
    for tag, box in (("SrcRect", (0, 0, *tile.shape[::-1])), ("DstRect", (*first, *last - first))):
        SubElement(
            source, tag, dict(zip(("xOff", "yOff", "xSize", "ySize"), map(str, box), strict=True))
        )
    # Where tiles overlap, the nodata collar of one must not cover the other.
    if tile.has_palette:
        _add_element(source, "ColorTableComponent", band)
    elif tile.is_masked and not profile.nodata:
        _add_element(source, "UseMaskBand", "true")
    else:
        _add_element(source, "NODATA", profile.nodata or tile.collar_value or 0)
    return source


def _add_element(parent: Element, tag: str, text: object) -> Element:
    child = SubElement(parent, tag)
    child.text = str(text)
    return child
