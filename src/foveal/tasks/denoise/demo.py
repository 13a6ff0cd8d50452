"""A photograph under simulated photon noise, before and after denoising."""

import numpy as np
from matplotlib.figure import Figure
from skimage.data import astronaut  # by NASA, public domain; part of scikit-image's wheel

from foveal.datasets.degradations import add_poisson_noise
from foveal.evaluation.metrics import compute_psnr
from foveal.evaluation.plots import plot_with_details
from foveal.imaging.color import to_float32, to_uint8
from foveal.io.images.read_write import load_image
from foveal.task_api.task import DemoRunner
from foveal.tasks.denoise.options import DenoiseOptions

_DETAIL_WINDOW = np.s_[70:166, 128:320]


def run_demo(run: DemoRunner[DenoiseOptions]) -> tuple[Figure, str]:
    original = astronaut()
    noisy = to_uint8(add_poisson_noise(to_float32(original), np.random.default_rng(0), peak=40))
    denoised = load_image(run(noisy, DenoiseOptions())["outputs"]["image"]).to_array()
    noisy_psnr = compute_psnr(noisy, original)
    denoised_psnr = compute_psnr(denoised, original)
    images = {
        f"Simulated low light, {noisy_psnr:.1f} dB": noisy,
        f"Denoised, {denoised_psnr:.1f} dB": denoised,
        "Original (NASA, public domain)": original,
    }
    summary = f"PSNR rose from {noisy_psnr:.1f} to {denoised_psnr:.1f} dB"
    return plot_with_details(images, _DETAIL_WINDOW), summary
