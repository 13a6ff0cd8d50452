"""Upscaling of arrays and decoded images."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from foveal.errors import ModelError
from foveal.imaging.color import to_rgb
from foveal.imaging.dithering import compute_dither_offsets, has_low_counts
from foveal.imaging.fill import fill_from_nearest
from foveal.imaging.normalization import Normalization
from foveal.imaging.stacks import map_stack
from foveal.io.images.image import ColorModel, ImageData, Page, check_size
from foveal.io.images.metadata import scale_metadata
from foveal.io.images.read_write import ImageInput, load_image
from foveal.runtime.loader import ModelPath
from foveal.runtime.model import Model
from foveal.runtime.tiling import map_tiles
from foveal.tasks.upscale.inference.jpeg_grid import JpegGrid
from foveal.tasks.upscale.inference.loader import MODELS
from foveal.tasks.upscale.inference.preprocess import compute_features, upsample_bilinear
from foveal.tasks.upscale.inference.transparency import clip_alpha_ringing, fill_transparent_colors
from foveal.tasks.upscale.options import UpscaleOptions

_STRIP_HEIGHT = 32  # input rows that are postprocessed together, to stay in the CPU cache
_MAX_DITHERED_RANGE = 16  # counts; over a wider range, rounding errors average out


def upscale(
    image: ImageInput,
    scale: int = 4,
    *,
    axes: str | None = None,
    preset: str | None = None,
    model: ModelPath | None = None,
    device: str = "cpu",
    threads: int | None = None,
) -> np.ndarray:
    """Upscale an image, which may be clean, compressed, noisy or a screenshot.

    Args:
        image: An image file, or an H×W or H×W×C array (RGB) of integers or floats in any range.
            The last of 2 or 4 channels is alpha.
        scale: 2, 3 or 4.
        axes: One letter per dimension of an array that is a stack, such as "TYX" or "ZCYX".
            Each plane is upscaled separately. C is independent channels, and S color samples.
        preset: The name of a shipped model; "default" if omitted.
        model: A file from `foveal train`, instead of a shipped model.
        device: "cpu", or with PyTorch "cuda", "cuda:N" or "torch-cpu".
        threads: CPU threads; all cores if omitted.

    Returns:
        A new array, `scale` times as high and wide, with the input's channels, dtype and range.

    The method is LPFN: Manimala and Kavitha 2026, doi:10.11591/ijict.v15i3.pp944-954.
    """
    options = UpscaleOptions(scale)
    loaded_model = MODELS.load_model(model, device, threads, preset)
    if axes is None:
        return upscale_to_array(image, loaded_model, int(options.scale))
    return map_stack(partial(upscale_image, model=loaded_model, scale=int(scale)), image, axes)


def upscale_to_array(image: ImageInput, model: Model, scale: int) -> np.ndarray:
    return upscale_image(load_image(image), model, scale).to_array()


def upscale_image(image: ImageData, model: Model, scale: int) -> ImageData:
    if scale not in (scales := model.card.configuration["scales"]):
        choices = " or ".join(map(str, scales))
        raise ModelError(f"scale must be {choices} for the model {model.card.name}, got {scale}")
    pixel_count = sum(page.pixels[..., 0].size for page in image.pages)
    sample_count = sum(page.pixels.size for page in image.pages)
    check_size(pixel_count * scale**2, sample_count * scale**2, what="the result: ")
    return scale_metadata(image, [_upscale_page(page, model, scale) for page in image.pages], scale)


def _upscale_page(page: Page, model: Model, scale: int) -> np.ndarray:
    height, width, channel_count = page.pixels.shape
    upscaled = np.empty((height * scale, width * scale, channel_count), page.pixels.dtype)
    valid_mask = page.get_valid_mask()
    filled = page.pixels if valid_mask is None else fill_from_nearest(page.pixels, valid_mask)
    for channels in page.get_channel_groups():
        pixels = filled[..., channels]
        if page.alpha and not page.is_premultiplied:
            pixels = fill_transparent_colors(pixels, page.pixels[..., -1])
        is_inverted = page.color_model is ColorModel.CMYK
        normalization = Normalization.from_pixels(pixels, inverted=is_inverted)
        normalization = normalization.extend_to_spots(pixels)
        limits = normalization.get_limits(pixels)
        grid = JpegGrid.from_pixels(pixels)
        is_dithered = has_low_counts(pixels, _MAX_DITHERED_RANGE)
        upscaler = _TileUpscaler(model, scale, normalization, limits, grid, is_dithered)
        map_tiles(upscaler, pixels, model.card.tiling, upscaled[..., channels])
    if page.alpha:
        _upscale_alpha(page.pixels[..., -1:], model, scale, upscaled[..., -1:])
    page.restore_nodata(upscaled, valid_mask)
    return upscaled


def _upscale_alpha(alpha: np.ndarray, model: Model, scale: int, out: np.ndarray) -> None:
    if alpha.min() == alpha.max():
        out[:] = alpha[0, 0]
        return
    upscaler = _TileUpscaler(model, scale, Normalization.from_pixels(alpha), None, JpegGrid())
    map_tiles(lambda tile: clip_alpha_ringing(upscaler(tile), tile), alpha, model.card.tiling, out)


@dataclass(frozen=True)
class _TileUpscaler:
    """Upscales tiles of one or three channels, with the parameters of the full image."""

    model: Model
    scale: int
    normalization: Normalization
    limits: tuple[float, float] | None
    grid: JpegGrid
    is_dithered: bool = False

    def __call__(self, tile: np.ndarray) -> np.ndarray:
        scale = self.scale
        height, width, channel_count = tile.shape
        normalized = self.normalization.normalize(tile)
        valid_mask = self.normalization.get_valid_mask(tile)
        head_index = self.model.card.configuration["scales"].index(scale)
        features = compute_features(to_rgb(normalized), self.grid)
        (correction,) = self.model.run_tile(features, head_index)
        values = self.normalization.to_filled_float(tile, normalized, valid_mask)
        upscaled = np.empty((height * scale, width * scale, channel_count), tile.dtype)
        for top in range(0, height, _STRIP_HEIGHT):
            bottom = top + _STRIP_HEIGHT
            detail = _shuffle_sub_pixels(correction[top:bottom], scale, channel_count)
            margin = min(top, 1)  # interpolation needs the adjacent rows
            base = upsample_bilinear(values[top - margin : bottom + 1], scale)
            base = base[margin * scale : margin * scale + len(detail)]
            if self.is_dithered:
                span = self.normalization.span
                detail = detail + compute_dither_offsets(base + span * detail) / np.float32(span)
            upscaled[top * scale : bottom * scale] = self.normalization.add_correction(
                base, detail, tile.dtype, self.limits
            )
        if valid_mask is not None:  # each nodata sample becomes a block of that value
            blocks = upscaled.reshape(height, scale, width, scale, channel_count)
            np.copyto(blocks, tile[:, None, :, None], where=~valid_mask[:, None, :, None])
        return upscaled


def _shuffle_sub_pixels(correction: np.ndarray, scale: int, channel_count: int) -> np.ndarray:
    """Convert H×W×(scale·scale·3) to (H·scale)×(W·scale)×channel_count."""
    height, width, _ = correction.shape
    # Viewed as one item, a pixel's row of sub-pixels is copied several times faster.
    rows = np.ascontiguousarray(correction).view(f"V{correction.itemsize * scale * 3}")
    shuffled = np.ascontiguousarray(rows.swapaxes(1, 2)).view(correction.dtype)
    rgb = shuffled.reshape(height * scale, width * scale, 3)
    return rgb if channel_count == 3 else cv2.transform(rgb, np.full((1, 3), 1 / 3))[..., None]
