"""A pydicom decoder plugin based on imagecodecs. pydicom's own are large or under the GPL."""

import struct
from functools import cache

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import Decoder, DecodeRunner, get_decoder

_JPEG_LOSSLESS = (uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_JPEG_2000 = (
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
)
# pydicom requires this name and `is_available` of a plugin module.
DECODER_DEPENDENCIES = dict.fromkeys(
    (uid.JPEGExtended12Bit, *_JPEG_LOSSLESS, *_JPEG_LS, *_JPEG_2000), ("imagecodecs",)
)


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


@cache
def create_decoder(syntax: uid.UID) -> Decoder:
    """Return a decoder, or raise NotImplementedError. pydicom's shared decoders are not changed."""
    if not is_available(syntax):
        return get_decoder(syntax)
    decoder = Decoder(syntax)
    if syntax == uid.JPEGExtended12Bit:  # for 8 bits, where it handles the color spaces
        decoder.add_plugin("pillow", ("pydicom.pixels.decoders.pillow", "_decode_frame"))
    decoder.add_plugin("foveal", (__name__, decode_frame.__name__))
    return decoder


def decode_frame(content: bytes, runner: DecodeRunner) -> bytearray:
    if runner.transfer_syntax in _JPEG_LS:
        pixels = imagecodecs.jpegls_decode(content)
    elif runner.transfer_syntax in _JPEG_2000:
        _check_codestream_size(content, runner)
        pixels = imagecodecs.jpeg2k_decode(content)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):  # the codec converts them
            runner.set_option("photometric_interpretation", "RGB")
    else:
        # Equal color spaces disable the codec's conversion, since pydicom converts YBR itself.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        pixels = imagecodecs.jpeg8_decode(content, colorspace=space, outcolorspace=space)
    if pixels.shape == (runner.samples_per_pixel, runner.rows, runner.columns):
        pixels = pixels.transpose(1, 2, 0)
    runner.set_option("planar_configuration", 0)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    return bytearray(pixels.astype(runner.pixel_dtype, order="C").data)  # pydicom modifies it


def _check_codestream_size(content: bytes, runner: DecodeRunner) -> None:
    """Reject a JPEG 2000 frame that differs from the dataset's size, before it is allocated."""
    size_marker = content.index(b"\xff\x4f\xff\x51")
    right, bottom, left, top = struct.unpack_from(">4I", content, size_marker + 8)
    if (right - left) * (bottom - top) != runner.rows * runner.columns:
        raise ValueError("the frame's size differs from Rows and Columns")
