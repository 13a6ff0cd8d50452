import numpy as np
import pyproj
import pytest
from rasterio import Affine
from support.samples.roads import UTM, get_village, write_raster

import foveal
from foveal.io.geo.fill import detect_fills
from foveal.io.geo.mosaic import find_mosaics
from foveal.io.geo.raster import open_raster

IMAGE = get_village(256)[0]
REGIONS = {"collar": np.add.outer(*[np.arange(256)] * 2) < 150, "hole": np.zeros((256, 256), bool)}
REGIONS["hole"][100:132, 100:132] = True


@pytest.mark.parametrize(
    ("dtype", "value", "region"),
    [
        ("int16", -9999, "hole"),
        ("int16", 32767, "hole"),
        ("uint16", 65535, "collar"),
        ("float32", -1e30, "collar"),
        ("uint8", 255, "collar"),
    ],
)
def test_undeclared_fill_equals_a_masked_array(dtype, value, region):
    is_fill = np.dstack([REGIONS[region]] * 3)
    pixels = IMAGE.astype(dtype)
    expected = foveal.extract_roads(np.ma.masked_array(pixels.copy(), is_fill), 0.5)
    pixels[is_fill] = value
    network = foveal.extract_roads(pixels, 0.5)
    assert network.length_m == expected.length_m > 0
    np.testing.assert_array_equal(network.probability, expected.probability)


def test_detect_fills_ignores_saturated_roads_and_roofs():
    pixels = IMAGE.copy()
    pixels[REGIONS["hole"]] = 255
    pixels[:, 40:54] = 255
    assert detect_fills(pixels.transpose(2, 0, 1), np.ones((256, 256), bool)) == []


def read_mosaic(paths, directory):
    ((_, content),) = find_mosaics(paths, directory)
    (directory / "mosaic.vrt").write_bytes(content)
    samples, _ = open_raster(directory / "mosaic.vrt").read(slice(0, 256), slice(0, 256), [0, 1, 2])
    return samples.transpose(1, 2, 0)


def test_find_mosaics_removes_white_collars_and_preserves_saturation(tmp_path):
    expected = IMAGE.copy()
    expected[50:60, 20:30] = 255
    expected[70:80, 200:210, 0] = 255
    left = np.pad(expected[:, :128], ((0, 0), (0, 40), (0, 0)), constant_values=255)
    right = np.pad(expected[:, 128:], ((0, 0), (40, 0), (0, 0)), constant_values=255)
    paths = [
        write_raster(tmp_path / "a.tif", left),
        write_raster(tmp_path / "b.tif", right, UTM @ Affine.translation(88, 0)),
    ]
    np.testing.assert_array_equal(read_mosaic(paths, tmp_path), expected)


def test_find_mosaics_compares_coordinate_systems_by_meaning(tmp_path):
    transform = UTM @ Affine.translation(128, 0)
    paths = [
        write_raster(tmp_path / "a.tif", IMAGE[:, :128], crs="EPSG:25832"),
        write_raster(tmp_path / "b.tif", IMAGE[:, 128:], transform, crs=None),
    ]
    (tmp_path / "b.prj").write_text(pyproj.CRS(25832).to_wkt("WKT1_ESRI"))
    np.testing.assert_array_equal(read_mosaic(paths, tmp_path), IMAGE)
    (tmp_path / "b.prj").write_text(pyproj.CRS(25833).to_wkt("WKT1_ESRI"))
    assert list(find_mosaics(paths, tmp_path)) == []
