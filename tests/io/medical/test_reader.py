"""Reading DICOM and MetaImage files."""

import zlib
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom import Dataset, uid
from pydicom.pixels import convert_color_space
from support import get_photo, save_image
from support.dicom import region, write_dicom

from foveal import InputError
from foveal.io.medical.reader import is_scan_file, load_scan, read_scan

GRAY = get_photo(60, 80)[..., 1]
GRAY[0, :2] = 0, 255
COLOR = np.dstack([GRAY] * 3)
YBR = convert_color_space(COLOR, "RGB", "YBR_FULL")
GRAY_12_BIT = GRAY.astype(np.uint16) * 16
INVERSE_TABLE = ((255 - np.arange(256, dtype="<u2")) * 257).tobytes()
PALETTE = {
    f"{color}PaletteColorLookupTable{part}": value
    for color in ("Red", "Green", "Blue")
    for part, value in {"Descriptor": [256, 0, 16], "Data": INVERSE_TABLE}.items()
}


def encode_lossless_jpeg(frame):
    space = "RGB" if frame.ndim == 3 else None
    return imagecodecs.jpeg8_encode(
        frame,
        lossless=True,
        colorspace=space,
        outcolorspace=space,
        bitspersample=8 * frame.itemsize,
    )


encode_jpeg_2000 = partial(imagecodecs.jpeg2k_encode, codecformat="j2k")
ENCODINGS = {
    "implicit": (GRAY, {"syntax": uid.ImplicitVRLittleEndian}),
    "deflated": (GRAY, {"syntax": uid.DeflatedExplicitVRLittleEndian}),
    "12 bits in 16": (GRAY_12_BIT, {}),
    "big endian": (GRAY_12_BIT, {"syntax": uid.ExplicitVRBigEndian}),
    "MONOCHROME1": (~GRAY, {"photometric": "MONOCHROME1"}),
    "palette": (~GRAY, {"photometric": "PALETTE COLOR", **PALETTE}),
    "YBR": (YBR, {"photometric": "YBR_FULL"}),
    "RLE": (COLOR, {"photometric": "RGB", "syntax": uid.RLELossless}),
    "lossless JPEG": (GRAY, {"syntax": uid.JPEGLosslessSV1, "encode": encode_lossless_jpeg}),
    "lossless JPEG, 16 bits": (
        GRAY_12_BIT,
        {"syntax": uid.JPEGLossless, "encode": encode_lossless_jpeg},
    ),
    "lossless JPEG, RGB": (
        COLOR,
        {"photometric": "RGB", "syntax": uid.JPEGLosslessSV1, "encode": encode_lossless_jpeg},
    ),
    "JPEG-LS": (GRAY, {"syntax": uid.JPEGLSLossless, "encode": imagecodecs.jpegls_encode}),
    "JPEG 2000": (
        GRAY,
        {"syntax": uid.JPEG2000Lossless, "encode": encode_jpeg_2000},
    ),
    "JPEG 2000, RGB": (
        COLOR,
        {
            "photometric": "RGB",
            "PhotometricInterpretation": "YBR_RCT",
            "syntax": uid.JPEG2000Lossless,
            "encode": encode_jpeg_2000,
        },
    ),
    "JPEG 2000, signed": (
        GRAY_12_BIT.astype(np.int16) - 2000,
        {"syntax": uid.JPEG2000Lossless, "encode": encode_jpeg_2000},
    ),
    "JPEG-LS, signed": (
        GRAY_12_BIT.astype(np.int16) - 2000,
        {
            "syntax": uid.JPEGLSLossless,
            "encode": lambda frame: imagecodecs.jpegls_encode(frame.view(np.uint16)),
        },
    ),
    "HTJ2K": (
        GRAY,
        {"syntax": uid.HTJ2KLossless, "encode": partial(imagecodecs.htj2k_encode, reversible=True)},
    ),
    "12-bit JPEG": (
        GRAY_12_BIT,
        {
            "syntax": uid.JPEGExtended12Bit,
            "encode": partial(imagecodecs.jpeg8_encode, level=100, bitspersample=12),
            "BitsStored": 12,
        },
    ),
    "baseline JPEG": (
        COLOR,
        {
            "photometric": "YBR_FULL_422",
            "syntax": uid.JPEGBaseline8Bit,
            "encode": lambda frame: imagecodecs.jpeg8_encode(frame, 100, subsampling="422"),
        },
    ),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_read_scan_decodes_every_transfer_syntax(name, tmp_path):
    pixels, options = ENCODINGS[name]
    path = write_dicom(tmp_path / "IM1", np.stack([pixels, pixels[::-1]]), **options)
    assert is_scan_file(path)
    np.testing.assert_allclose(np.array(read_scan(path).frames, int), [GRAY, GRAY[::-1]], atol=2)


def test_read_scan_accepts_dicom_without_preamble(tmp_path):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "new", GRAY))
    dataset.preamble = None
    del dataset.file_meta
    pydicom.dcmwrite(
        tmp_path / "old", dataset, implicit_vr=True, force_encoding=True, little_endian=True
    )
    assert is_scan_file(tmp_path / "old")
    np.testing.assert_array_equal(read_scan(tmp_path / "old").frames[0], GRAY)


def test_read_scan_uses_only_2d_regions_in_centimeters(tmp_path):
    regions = (
        region(0, 0, 79, 30, 0.2, -0.3),
        region(0, 31, 79, 59, 0.5, spatial_format=3),
        region(0, 31, 79, 59, 0.5, unit=4),
        region(0, 31, 79, 59, 0.0),
    )
    scan = read_scan(write_dicom(tmp_path / "a", GRAY, *regions, PixelSpacing=[0.7, 0.4]))
    assert [item.spacing for item in scan.regions] == [pytest.approx((0.2, 0.3))]
    assert (scan.spacing, scan.aspect) == ((0.4, 0.7), pytest.approx(1.5))


@pytest.mark.parametrize(
    ("name", "frames", "spacing"),
    [
        ("OBXXXX1A_rle", 1, 0.2623),
        ("OBXXXX1A_rle_2frame", 2, 0.2623),
        ("examples_palette", 1, None),
        ("JPGLosslessP14SV1_1s_1f_8b", 1, 0.2548),
        ("examples_ybr_color", 30, None),
        ("US1_J2KI", 1, None),
        ("ExplVR_BigEnd", 1, None),
    ],
)
def test_read_scan_decodes_scanner_files(real_data, name, frames, spacing):
    scan = read_scan(real_data / "fetal" / "dicom" / f"{name}.dcm")
    current = [round(item.spacing[0], 4) for item in scan.regions if not item.exceeds_frame]
    assert (len(scan.frames), current) == (frames, [spacing] if spacing else [])
    assert scan.frames[0].std() > 5


@pytest.mark.parametrize("name", ["implicit", "RLE", "lossless JPEG", "JPEG 2000"])
def test_read_scan_rejects_truncated_dicom_without_patient_data(name, tmp_path):
    pixels, options = ENCODINGS[name]
    content = write_dicom(tmp_path / "a.dcm", np.stack([pixels] * 2), **options).read_bytes()
    for length in np.geomspace(1, len(content) - 40, 25).astype(int):
        (tmp_path / "a.dcm").write_bytes(content[:length])
        with pytest.raises(InputError) as raised:
            read_scan(tmp_path / "a.dcm")
        assert "secret" not in str(raised.value).lower()


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"Rows": 60_000, "Columns": 60_000}, "megapixels"),
        ({"NumberOfFrames": 20_000}, "frames exceeds the limit"),
        ({"syntax": uid.MPEG4HP41, "encode": bytes}, "MPEG-4"),
    ],
)
def test_read_scan_rejects_unsupported_dicom_header(tags, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_scan(write_dicom(tmp_path / "a", GRAY, **tags))


def test_is_scan_file_skips_reports(tmp_path):
    assert not is_scan_file(
        write_dicom(tmp_path / "SR1", GRAY, SOPClassUID=uid.ComprehensiveSRStorage)
    )


def write_mha(path, size, content, **fields):
    fields = {"DimSize": size, "ElementType": "MET_UCHAR", "ElementDataFile": "LOCAL"} | fields
    last = fields.pop("ElementDataFile")
    header = "".join(f"{name} = {value}\r\n" for name, value in fields.items())
    Path(path).write_bytes(f"{header}ElementDataFile = {last}\r\n".encode() + content)
    return path


@pytest.mark.parametrize(
    ("size", "content", "fields"),
    [
        ("80 60", GRAY.tobytes(), {}),
        ("80 60 3", zlib.compress(GRAY.tobytes() * 3), {"CompressedData": True}),
        ("80 60", COLOR.tobytes(), {"ElementNumberOfChannels": 3}),
        (
            "80 60",
            GRAY_12_BIT.byteswap().tobytes(),
            {"ElementType": "MET_USHORT", "BinaryDataByteOrderMSB": True},
        ),
        ("80 60", b"padding" + GRAY.tobytes(), {"HeaderSize": -1}),
        ("80 60", " ".join(map(str, GRAY.flat)).encode(), {"BinaryData": False}),
    ],
    ids=["gray", "equal planes", "color", "big endian", "header size", "ascii"],
)
def test_read_scan_decodes_metaimage(size, content, fields, tmp_path):
    scan = read_scan(write_mha(tmp_path / "a.MHA", size, content, **fields))
    np.testing.assert_array_equal(scan.frames, [GRAY])


@pytest.mark.parametrize(
    ("size", "fields", "cause"),
    [
        ("80 61", {}, "truncated"),
        ("80 61", {"HeaderSize": -1}, "truncated"),
        ("80 -60", {}, "corrupt"),
        ("80 60", {"CompressedData": True}, "corrupt"),
        ("90000 90000", {}, "megapixels"),
        ("80 60", {"ElementDataFile": "elsewhere.raw"}, "another file"),
    ],
)
def test_read_scan_rejects_invalid_metaimage(size, fields, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_scan(write_mha(tmp_path / "a.mha", size, GRAY.tobytes(), **fields))


def test_load_scan_stretches_array_with_nan():
    values = GRAY * 3.5 - 200
    values[5, 5] = np.nan
    expected = GRAY.copy()
    expected[5, 5] = 0
    np.testing.assert_array_equal(load_scan(values).frames[0], expected)


def test_read_scan_starts_metaimage_data_at_header_size(tmp_path):
    path = write_mha(tmp_path / "a.mha", "80 60", b"", HeaderSize=512)
    path.write_bytes(path.read_bytes().ljust(512) + GRAY.tobytes())
    np.testing.assert_array_equal(read_scan(path).frames, [GRAY])


@pytest.mark.parametrize(
    "write_file",
    [
        lambda path: write_dicom(path, GRAY, ImagerPixelSpacing=[0.25, 0.2]),
        lambda path: write_dicom(path, GRAY, NominalScannedPixelSpacing=[0.25, 0.2]),
        lambda path: write_dicom(path, GRAY, PixelSpacing=[1, 1], PixelAspectRatio=[5, 4]),
        lambda path: write_mha(
            path.with_suffix(".mha"), "80 60", GRAY.tobytes(), ElementSpacing="0.2 .25"
        ),
        lambda path: save_image(path, GRAY, format="png", dpi=(127, 101.6)),
        lambda path: save_image(
            path, GRAY, format="tiff", resolution_unit=1, x_resolution=5, y_resolution=4
        ),
    ],
    ids=["imager", "scanned", "aspect ratio", "metaimage", "png", "tiff"],
)
def test_read_scan_reads_pixel_aspect_ratio(write_file, tmp_path):
    scan = read_scan(write_file(tmp_path / "a"))
    assert scan.aspect == pytest.approx(1.25)
    assert scan.spacing is None


def test_read_scan_warns_about_conflicting_aspect_ratios(tmp_path):
    path = write_dicom(tmp_path / "a", GRAY, PixelSpacing=[0.2, 0.2], PixelAspectRatio=[5, 4])
    (warning,) = read_scan(path).warnings
    assert "PixelAspectRatio gives 1.25" in warning


def create_functional_groups(*spacings):
    groups = [Dataset() for _ in spacings]
    for group, spacing in zip(groups, spacings, strict=True):
        group.PixelMeasuresSequence = [Dataset()]
        group.PixelMeasuresSequence[0].PixelSpacing = [spacing, spacing]
    return groups


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"SharedFunctionalGroupsSequence": create_functional_groups(0.2)}, (0.2, 0.2)),
        ({"PerFrameFunctionalGroupsSequence": create_functional_groups(0.2, 0.2)}, (0.2, 0.2)),
        ({"PerFrameFunctionalGroupsSequence": create_functional_groups(0.2, 0.3)}, None),
    ],
)
def test_read_scan_reads_enhanced_dicom_spacing(tags, expected, tmp_path):
    frames = np.stack([GRAY] * 2)
    path = write_dicom(tmp_path / "a", frames, SOPClassUID=uid.EnhancedUSVolumeStorage, **tags)
    assert is_scan_file(path)
    scan = read_scan(path)
    assert scan.spacing == expected
    assert len(scan.warnings) == (expected is None)


@pytest.mark.parametrize(
    ("outlier", "tags"),
    [
        (9000, {"WindowCenter": 2040, "WindowWidth": 4081}),
        (
            9000,
            {
                "WindowCenter": [3080, 9],
                "WindowWidth": [8161, 9],
                "RescaleSlope": 2,
                "RescaleIntercept": -1000,
            },
        ),
        (65535, {}),
        (4080, {"WindowCenter": 128, "WindowWidth": 256}),
    ],
    ids=["window", "rescaled window", "no window", "stale window"],
)
def test_read_scan_ignores_burnt_in_outliers(outlier, tags, tmp_path):
    pixels = GRAY_12_BIT.copy()
    pixels[-2:] = outlier
    (frame,) = read_scan(write_dicom(tmp_path / "a", pixels, **tags)).frames
    np.testing.assert_allclose(frame[:-2].astype(int), GRAY[:-2], atol=1)


def test_read_scan_excludes_pixel_padding(tmp_path):
    pixels = GRAY_12_BIT.copy()
    pixels[-2:] = 9000
    (frame,) = read_scan(write_dicom(tmp_path / "a", pixels, PixelPaddingValue=9000)).frames
    np.testing.assert_array_equal(frame[:-2], GRAY[:-2])
    assert not frame[-2:].any()


def test_load_scan_matches_file_for_pil_image_and_masked_array(tmp_path):
    Image.fromarray(COLOR).quantize().save(tmp_path / "a.png")
    expected = read_scan(tmp_path / "a.png").frames
    np.testing.assert_array_equal(load_scan(Image.open(tmp_path / "a.png")).frames, expected)
    pixels = GRAY_12_BIT.copy()
    pixels[-2:] = 9000
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[(42113, "s", 0, "9000")])
    expected = read_scan(tmp_path / "a.tif").frames
    np.testing.assert_array_equal(load_scan(np.ma.masked_equal(pixels, 9000)).frames, expected)
    np.testing.assert_array_equal(expected[0][:-2], GRAY[:-2])


@pytest.mark.parametrize(("divisor", "width"), [(4, 64), (1, 254)])
def test_read_scan_applies_only_narrow_window_to_8_bit_pixels(divisor, width, tmp_path):
    path = write_dicom(tmp_path / "a", GRAY // divisor, WindowCenter=width / 2, WindowWidth=width)
    np.testing.assert_allclose(read_scan(path).frames[0].astype(int), GRAY, atol=divisor - 1)
