import cv2
import numpy as np
import pytest
from PIL import Image
from support import add_noise, compute_psnr, get_photo

import foveal
from foveal.tasks.denoise.inference.impulses import detect_impulse_values

CLEAN = get_photo(192, 192)


def render_text():
    page = np.full((192, 192, 3), 255, np.uint8)
    page[:40] = CLEAN[:40]
    for row in range(52, 192, 11):
        cv2.putText(page, "i.e. 0.1; j: x = f(y), ...", (2, row), cv2.FONT_HERSHEY_PLAIN, 0.8, 0)
    return page


@pytest.mark.parametrize("channels", [slice(3), slice(1)])
@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f4", 1)])
def test_denoise_removes_salt_and_pepper(dtype, white, channels):
    clean = CLEAN[..., channels] * (white / 255)
    choices = np.random.default_rng(0).random(clean.shape)
    pixels = np.where(choices < 0.02, white * (choices < 0.01), clean).astype(dtype)
    assert compute_psnr(foveal.denoise(pixels), clean, white) > 38
    np.testing.assert_array_equal(foveal.denoise(pixels, strength=0), pixels)


@pytest.mark.parametrize(
    "pixels",
    [
        CLEAN,
        add_noise(CLEAN, 25),
        add_noise(CLEAN, 75),
        render_text(),
        np.asarray(Image.fromarray(CLEAN).convert("1").convert("L"))[..., None],
        np.random.default_rng(0).poisson(0.02, (192, 192, 1)),
    ],
    ids=["clean", "noise 25", "noise 75", "text", "halftone", "photons"],
)
def test_detect_impulse_values_ignores_other_content(pixels):
    assert detect_impulse_values(pixels) is None
