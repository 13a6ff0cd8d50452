"""DICOM files as scanners write them."""

from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

PATIENT = {"PatientName": "Placeholder^Secret", "PatientID": "SECRET-4711"}


def region(left, top, right, bottom, x_mm, y_mm=None, spatial_format=1, unit=3):
    item = Dataset()
    item.RegionSpatialFormat = spatial_format
    item.RegionLocationMinX0, item.RegionLocationMinY0 = left, top
    item.RegionLocationMaxX1, item.RegionLocationMaxY1 = right, bottom
    item.PhysicalUnitsXDirection = item.PhysicalUnitsYDirection = unit
    item.PhysicalDeltaX, item.PhysicalDeltaY = x_mm / 10, (y_mm or x_mm) / 10
    return item


def write_dicom(
    path,
    pixels,
    *regions,
    photometric="MONOCHROME2",
    syntax=uid.ExplicitVRLittleEndian,
    encode=None,
    **tags,
):
    """`encode` compresses one frame, for the syntaxes that pydicom cannot write."""
    dataset = Dataset()
    dataset.SOPClassUID = uid.UltrasoundImageStorage
    is_color = photometric.startswith(("RGB", "YBR"))
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    if regions:
        dataset.SequenceOfUltrasoundRegions = list(regions)
    dataset.update(PATIENT | tags)
    if encode:
        frames = pixels if pixels.ndim == 3 + is_color else pixels[np.newaxis]
        dataset.PixelData = encapsulate([bytes(encode(frame)) for frame in frames])
        dataset["PixelData"].VR = "OB"
    elif syntax == uid.RLELossless:
        dataset.compress(syntax)
    elif syntax == uid.ExplicitVRBigEndian:
        dataset.PixelData = pixels.byteswap().tobytes()
    dataset.file_meta.TransferSyntaxUID = syntax
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return Path(path)
