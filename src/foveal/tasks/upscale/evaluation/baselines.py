"""The interpolation baselines. Each takes H×W×C uint8 and a scale."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from foveal.tasks.upscale.data.resampling import resize_like_matlab


def upsample_bicubic(low: np.ndarray, scale: int) -> np.ndarray:
    return resize_like_matlab(low, low.shape[0] * scale, low.shape[1] * scale)


def upsample_lanczos(low: np.ndarray, scale: int) -> np.ndarray:
    image = Image.fromarray(low if low.shape[2] == 3 else low[..., 0])
    size = (image.width * scale, image.height * scale)
    return np.atleast_3d(np.asarray(image.resize(size, Image.Resampling.LANCZOS)))


BASELINES: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "bicubic": upsample_bicubic,
    "Lanczos": upsample_lanczos,
}
