"""Reading rasters, through `foveal roads`."""

import re
import socket
from functools import cache
from pathlib import Path

import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from rasterio import Affine
from rasterio.warp import Resampling, calculate_default_transform, reproject
from support import list_output_files, save_image
from support.samples.roads import UTM, get_village, write_raster

import foveal
from foveal.io.geo.georeference import Georeference

SOURCE = '<SourceFilename relativeToVRT="1">{}</SourceFilename>'
VRT = (
    '<VRTDataset rasterXSize="64" rasterYSize="64"><VRTRasterBand dataType="Byte" band="1">'
    "<SimpleSource>{}<SourceBand>1</SourceBand></SimpleSource></VRTRasterBand></VRTDataset>"
)


def get_pixels():
    return get_village(512)[0].copy()


@cache
def get_reference():
    return foveal.extract_roads(get_pixels(), 0.5)


def compute_iou(mask):
    expected = get_reference().mask > 0
    return np.count_nonzero(expected & (mask > 0)) / np.count_nonzero(expected | (mask > 0))


@pytest.mark.parametrize(
    ("dtype", "gain"), [("uint16", 8), ("int16", 40), ("float32", 1 / 255), ("float64", 1e-6)]
)
def test_extract_roads_is_independent_of_dtype_and_scale(dtype, gain, tmp_path):
    path = write_raster(tmp_path / "a.tif", get_pixels().astype(dtype) * gain, photometric="rgb")
    assert compute_iou(foveal.extract_roads(path).mask) > 0.99


@pytest.mark.parametrize("driver", ["COG", "VRT", "JP2OpenJPEG", "PNG"])
def test_extract_roads_is_independent_of_the_format(driver, tmp_path):
    rasterio.shutil.copy(write_raster(tmp_path / "a.tif"), tmp_path / "größe.jp2", driver=driver)
    network = foveal.extract_roads(tmp_path / "größe.jp2")
    assert network.coordinates == "lonlat"
    assert compute_iou(network.mask) > 0.95


def test_band_order_comes_from_metadata_or_option_or_warns(tmp_path):
    bgrn = get_pixels()[..., [2, 1, 0, 1]].astype(np.uint16)
    path = write_raster(tmp_path / "a.tif", bgrn)
    assumed, explicit = foveal.extract_roads(path), foveal.extract_roads(path, bands=[3, 2, 1])
    assert "3,2,1 were used" in assumed.warnings[0]
    assert not explicit.warnings
    with rasterio.open(write_raster(path, np.roll(bgrn, 1, 2)), "r+") as dataset:
        dataset.descriptions = ("NIR", "Blue", "Green", "Red")
    named = foveal.extract_roads(path)
    assert (named.bands_used, named.warnings) == ("4,3,2", ())
    assert min(compute_iou(network.mask) for network in (assumed, explicit, named)) > 0.99
    with pytest.raises(foveal.InputError, match="bands must be between 1 and 4"):
        foveal.extract_roads(path, bands=[5])


def test_extract_roads_accepts_grayscale_and_palette_images(tmp_path):
    image = Image.fromarray(get_pixels())
    for name, converted in (("gray", image.convert("L")), ("palette", image.quantize())):
        converted.save(tmp_path / f"{name}.png")
        assert compute_iou(foveal.extract_roads(tmp_path / f"{name}.png").mask) > 0.7


def test_exif_orientation_is_followed(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save_image(tmp_path / "a.jpg", np.rot90(get_pixels()), exif=exif, quality=95)
    assert compute_iou(foveal.extract_roads(path).mask) > 0.85


@pytest.mark.parametrize("encoding", ["zeros", "nodata", "nan", "alpha", "mask"])
def test_extract_roads_finds_no_road_in_nodata(encoding, tmp_path):
    is_nodata = np.add.outer(np.arange(512), np.arange(512)) > 600
    pixels, options = get_pixels(), {"nodata": -9999} if encoding == "nodata" else {}
    if encoding == "alpha":
        pixels, options = np.dstack([pixels, ~is_nodata * np.uint8(255)]), {"alpha": "yes"}
    elif encoding != "mask":
        pixels = pixels.astype(np.float32)
        pixels[is_nodata] = {"zeros": 0, "nodata": -9999, "nan": np.nan}[encoding]
    path = write_raster(tmp_path / "a.tif", pixels, photometric="rgb", **options)
    if encoding == "mask":
        with rasterio.open(path, "r+") as dataset:
            dataset.write_mask(~is_nodata)
    mask = foveal.extract_roads(path).mask
    assert not mask[is_nodata].any()
    assert compute_iou(np.where(is_nodata, get_reference().mask, mask)) > 0.85


@pytest.mark.parametrize("crs", ["EPSG:3857", "EPSG:4326", "+proj=utm +zone=31 +units=us-ft"])
def test_lengths_and_resolution_are_geodesic(crs, tmp_path):
    bounds = rasterio.transform.array_bounds(512, 512, UTM)
    transform, width, height = calculate_default_transform("EPSG:32631", crs, 512, 512, *bounds)
    warped = np.zeros((3, height, width), np.uint8)
    grids = {"src_transform": UTM, "src_crs": 32631, "dst_transform": transform, "dst_crs": crs}
    reproject(get_pixels().transpose(2, 0, 1), warped, resampling=Resampling.cubic, **grids)
    path = write_raster(tmp_path / "a.tif", warped.transpose(1, 2, 0), transform, crs)
    network = foveal.extract_roads(path)
    assert network.resolution_m == pytest.approx(0.5, rel=0.08)
    assert network.length_m == pytest.approx(get_reference().length_m, rel=0.04)
    for road in network.roads:
        geodesic = pyproj.Geod(ellps="WGS84").line_length(*road.points.T)
        assert road.length_m == pytest.approx(geodesic, abs=0.1)
        np.testing.assert_allclose(road.points[0], (3.002, 51.45), atol=0.003)


@pytest.mark.parametrize("west", [-120, 179.9999, 200])
def test_to_lonlat_wraps_and_round_trips(west):
    georeference = Georeference(Affine(1e-5, 0, west, 0, -1e-5, 10), "EPSG:4326")
    pixels = np.array([[0.0, 0.0], [500.0, 300.0]])
    lonlat = georeference.to_lonlat(pixels)
    assert np.abs(lonlat[:, 0]).max() <= 180
    assert georeference.to_pixels(lonlat) == pytest.approx(pixels, abs=1e-3)


def test_world_file_needs_a_coordinate_system_for_lengths(cli):
    save_image("a.jpg", get_pixels(), quality=95)
    Path("a.jgw").write_text("0.5\n0\n0\n-0.5\n500000.25\n5699999.75\n")

    def run_roads(*options):
        return cli("roads", "a.jpg", "-o", "out", "--json", *options).records[0]

    without_crs = run_roads()
    assert (without_crs["length_m"], without_crs["coordinates"]) == (None, "map")
    assert "crs option" in without_crs["warnings"][0]
    explicit = run_roads("--crs", "epsg:32631", "--overwrite")
    assert explicit["length_m"] == pytest.approx(get_reference().length_m, rel=0.04)
    Path("a.prj").write_text(pyproj.CRS(32631).to_wkt("WKT1_ESRI"))
    assert run_roads("--overwrite")["length_m"] == explicit["length_m"]
    Path("a.jgw").write_text("0.5\n0\n0\n-0.5\n400000.25\n5699999.75\n")
    assert run_roads()["status"] == "error", "the outputs are of another location"


def test_coarse_and_empty_scenes_have_no_result(cli):
    write_raster("in/coarse.tif", transform=UTM @ Affine.scale(20))
    write_raster("in/empty.tif", get_pixels() * 0)
    run = cli("roads", "in", "-o", "out", "--json")
    assert [(r["status"], r["length_m"]) for r in run.records] == [("no_result", None)] * 2
    assert "10 m" in run.records[0]["message"]
    assert list_output_files("out") == ["results.csv"]


@pytest.mark.parametrize("shape", [(1, 1), (4, 4, 3), (1, 5000, 3), (3000, 2)])
def test_extract_roads_accepts_tiny_and_thin_images(shape):
    network = foveal.extract_roads(np.full(shape, 90, np.uint8), 0.5)
    assert (network.status, network.length_m, network.mask.shape) == ("ok", 0, shape[:2])


def test_corrupt_rasters_do_not_affect_other_inputs(cli):
    valid = write_raster("in/z.tif", get_village(256)[0], compress="deflate")
    for source in (valid, save_image("a.jpg", get_pixels()), save_image("a.png", get_pixels())):
        Path("in", f"truncated{source.suffix}").write_bytes(source.read_bytes()[:9000])
    Path("in/empty.tif").touch()
    Path("in/loop.vrt").write_text(VRT.format(SOURCE.format("loop.vrt")))
    Path("in/huge.vrt").write_text(VRT.format(SOURCE.format("z.tif")).replace("64", "900000"))
    run = cli("roads", "in", "-o", "out", "--json")
    assert [record["status"] for record in run.records] == ["error"] * 6 + ["ok"]
    assert run.code == 1
    assert not re.search(r"^\S+: \w+Error: ", run.err, re.M)


def test_reading_never_connects(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.tif"
        (tmp_path / "inner.vrt").write_text(VRT.format(SOURCE.format(url)))
        (tmp_path / "service.xml").write_text(
            f'<GDAL_WMS><Service name="TMS"><ServerUrl>{url}</ServerUrl></Service></GDAL_WMS>'
        )
        for name in (url, f"/vsicurl/{url}", f"WMS:{url}", "inner.vrt", "service.xml"):
            (tmp_path / "a.vrt").write_text(VRT.format(SOURCE.format(name)))
            with pytest.raises(foveal.InputError, match=r"not a local file|not a VRT"):
                foveal.extract_roads(tmp_path / "a.vrt")

        # A VRT that shrinks its source reads overviews, whose URL a sidecar file may give.
        save_image(tmp_path / "b.png", get_pixels())
        (tmp_path / "b.png.aux.xml").write_text(
            f'<PAMDataset><Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">/vsicurl/{url}'
            "</MDI></Metadata></PAMDataset>"
        )
        rectangles = "".join(
            f'<{tag} xOff="0" yOff="0" xSize="{size}" ySize="{size}"/>'
            for tag, size in (("SrcRect", 512), ("DstRect", 64))
        )
        (tmp_path / "a.vrt").write_text(VRT.format(SOURCE.format("b.png") + rectangles))
        assert foveal.extract_roads(tmp_path / "a.vrt").status == "ok"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
