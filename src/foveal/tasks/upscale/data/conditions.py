"""The deterministic low-resolution inputs on which a model is scored."""

import io
from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image

from foveal.datasets.degradations import add_gaussian_noise, apply_gaussian_blur
from foveal.imaging.color import to_float32, to_uint8
from foveal.tasks.upscale.data.resampling import downsample_opencv, resize_like_matlab


def _downsample_standard(high: np.ndarray, scale: int) -> np.ndarray:
    return resize_like_matlab(high, high.shape[0] // scale, high.shape[1] // scale)


def _downsample_and_compress(high: np.ndarray, scale: int) -> np.ndarray:
    low = _downsample_standard(high, scale)
    buffer = io.BytesIO()
    Image.fromarray(low if low.shape[2] == 3 else low[..., 0]).save(buffer, "JPEG", quality=60)
    return np.atleast_3d(np.asarray(Image.open(buffer)))


def _downsample_and_add_noise(high: np.ndarray, scale: int) -> np.ndarray:
    low = to_float32(_downsample_standard(high, scale))
    return to_uint8(add_gaussian_noise(low, np.random.default_rng(0), 8 / 255))


def _blur_and_downsample(high: np.ndarray, scale: int) -> np.ndarray:
    return _downsample_standard(apply_gaussian_blur(high, scale / 2), scale)


# Each takes H×W×C uint8, with H and W multiples of the scale.
CONDITIONS: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "bicubic": _downsample_standard,
    "jpeg 60": _downsample_and_compress,
    "noise 8": _downsample_and_add_noise,
    "blur": _blur_and_downsample,
    "box": lambda high, scale: downsample_opencv(high, scale, cv2.INTER_AREA),
    "aliased": lambda high, scale: downsample_opencv(high, scale, cv2.INTER_LINEAR),
}
