"""Denoising of arrays and decoded images."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from foveal.imaging.dithering import has_low_counts
from foveal.imaging.fill import fill_from_nearest
from foveal.imaging.stacks import list_series, map_stack
from foveal.io.images.image import ColorModel, ImageData, Page
from foveal.io.images.read_write import ImageInput, load_image
from foveal.runtime.card import ModelCard
from foveal.runtime.loader import ModelPath
from foveal.runtime.model import Model
from foveal.task_api.job import ProgressCallback
from foveal.tasks.denoise.inference.loader import MODELS
from foveal.tasks.denoise.inference.plane import PlaneDenoiser, predict_correction
from foveal.tasks.denoise.inference.temporal import WINDOW_RADIUS, Frame, merge_frames
from foveal.tasks.denoise.options import DenoiseOptions

_DEFAULT_OPTIONS = DenoiseOptions()
_MAX_LOW_COUNT_RANGE = 8
_SENSOR_NOISE_TYPES = ("camera", "photon", "real")


def denoise(
    image: ImageInput,
    *,
    strength: float = 1.0,
    axes: str | None = None,
    per_frame: bool = False,
    preset: str | None = None,
    model: ModelPath | None = None,
    device: str = "cpu",
    threads: int | None = None,
) -> np.ndarray:
    """Remove noise from a photograph, a micrograph or a stack, with no level to supply.

    Args:
        image: An image file, or an H×W or H×W×C array (RGB) of integers or floats in any range.
            The last of 2 or 4 channels is alpha, which is copied unchanged.
        strength: The fraction of the noise to remove, from 0 to 1.
        axes: One letter per dimension of an array that is a stack, such as "TYX" or "ZCYX".
            C is independent channels, S is color samples, and Q or I is unrelated images.
        per_frame: Denoise each frame alone, instead of with its neighbors along T or Z.
        preset: The name of a shipped model; "default" if omitted.
        model: A file from `foveal train`, instead of a shipped model.
        device: "cpu", or with PyTorch "cuda", "cuda:N" or "torch-cpu".
        threads: CPU threads; all cores if omitted.

    Returns:
        A new array with the input's shape, dtype and range.

    The method is E-FAGF: Elawady, Kavsaoğlu and Karaş 2026, doi:10.12928/TELKOMNIKA.v24i1.27338.
    """
    options = DenoiseOptions(strength, per_frame=per_frame)
    loaded_model = MODELS.load_model(model, device, threads, preset)
    if axes is None:
        return denoise_to_array(image, loaded_model, options)
    return map_stack(partial(denoise_image, model=loaded_model, options=options), image, axes)


def denoise_to_array(
    image: ImageInput, model: Model, options: DenoiseOptions = _DEFAULT_OPTIONS
) -> np.ndarray:
    is_file = isinstance(image, str | os.PathLike)
    return denoise_image(load_image(image), model, options, in_place=is_file).to_array()


def denoise_image(
    image: ImageData,
    model: Model,
    options: DenoiseOptions,
    in_place: bool = False,
    on_progress: ProgressCallback = lambda fraction: None,
) -> ImageData:
    """Return the denoised image. `in_place` overwrites the pixels, which halves the memory."""
    buffers = [_prepare_buffers(page, in_place) for page in image.pages]
    inputs, outputs = zip(*buffers, strict=True)
    plane_count = sum(len(page.get_channel_groups()) for page in image.pages)
    completed_count = 0
    all_series = [[index] for index in range(len(outputs))]
    for series in all_series if options.per_frame else list_series(image):
        first_page = image.pages[series[0]]
        is_inverted = first_page.color_model is ColorModel.CMYK
        for channels in first_page.get_channel_groups():
            planes = [inputs[index][..., channels] for index in series]
            targets = [outputs[index][..., channels] for index in series]
            for _ in _denoise_series(planes, targets, model, options.strength, is_inverted):
                completed_count += 1
                on_progress(completed_count / plane_count)
    pages = []
    for page, output in zip(image.pages, outputs, strict=True):
        page.restore_nodata(output)
        pages.append(replace(page, pixels=output))
    warnings = (
        *image.warnings,
        *_get_dtype_warnings(pages[0]),
        *_get_training_warnings(image, model.card),
    )
    return replace(image, pages=tuple(pages), warnings=warnings)


def _get_dtype_warnings(page: Page) -> list[str]:
    if not has_low_counts(page.pixels, _MAX_LOW_COUNT_RANGE):
        return []
    return [
        f"{page.pixels.dtype} cannot hold fractions of a count, so the result is dithered to "
        "keep its mean: convert the input to float32 for a smooth result"
    ]


def _get_training_warnings(image: ImageData, card: ModelCard) -> list[str]:
    """Compressed and high-bit-depth files have a sensor's noise, which `paper` did not learn."""
    stages = card.recipe.get("data", {}).get("stages", [])
    noise_types = {noise_type for stage in stages for noise_type in stage.get("noise", {})}
    is_sensor_image = image.lossy or image.pages[0].pixels.dtype != np.uint8
    if not (is_sensor_image and noise_types and noise_types.isdisjoint(_SENSOR_NOISE_TYPES)):
        return []
    return [
        f"the model {card.name} was not trained on camera or microscope noise, so it may remain"
    ]


def _prepare_buffers(page: Page, in_place: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels to read and the array to write, which may be the same."""
    if (valid_mask := page.get_valid_mask()) is not None:
        filled = fill_from_nearest(page.pixels, valid_mask)
        return filled, filled
    if in_place and page.pixels.flags.carray:
        return page.pixels, page.pixels
    output = np.empty(page.pixels.shape, page.pixels.dtype)
    if page.alpha:
        output[..., -1] = page.pixels[..., -1]
    return page.pixels, output


@dataclass(frozen=True)
class _BufferedFrame:
    denoiser: PlaneDenoiser
    frame: Frame  # on the scale of the first frame of the series
    gain: float  # from the frame's own normalization to that scale
    offset: float


def _denoise_series(
    planes: Sequence[np.ndarray],
    outputs: Sequence[np.ndarray],
    model: Model,
    strength: float,
    is_inverted: bool,
) -> Iterator[None]:
    """Write each output in turn, and yield after it. Only a window of frames is buffered."""
    reference = PlaneDenoiser.from_pixels(planes[0], model, strength, is_inverted)
    if len(planes) == 1:
        reference.denoise_plane(planes[0], outputs[0])
        yield
        return

    def buffer_frame(pixels: np.ndarray) -> _BufferedFrame:
        denoiser = PlaneDenoiser.from_pixels(pixels, model, strength, is_inverted)
        _, normalized = denoiser.prepare_input(pixels)
        span = reference.normalization.span
        gain = denoiser.normalization.span / span
        offset = (denoiser.normalization.black - reference.normalization.black) / span
        noise = predict_correction(model, normalized) * gain
        frame = Frame.from_noise_estimate(normalized * gain + offset, noise)
        return _BufferedFrame(denoiser, frame, gain, offset)

    window: dict[int, _BufferedFrame] = {}
    for index, output in enumerate(outputs):
        indexes = range(max(index - WINDOW_RADIUS, 0), min(index + WINDOW_RADIUS + 1, len(planes)))
        window = {other: window.get(other) or buffer_frame(planes[other]) for other in indexes}
        center = window[index]
        neighbors = (window[other].frame for other in indexes if other != index)
        merged = (merge_frames(center.frame, neighbors) - center.offset) / center.gain
        pixels, normalized = center.denoiser.prepare_input(planes[index])
        correction = merged + predict_correction(model, merged) - normalized
        output[:] = center.denoiser.apply_correction(pixels, normalized, correction)
        yield
