"""A downsampled photograph, upscaled by Lanczos interpolation and by the network."""

from matplotlib.figure import Figure
from skimage.data import astronaut  # by NASA, public domain; part of scikit-image's wheel

from foveal.evaluation.plots import plot_with_details
from foveal.io.images.read_write import load_image
from foveal.task_api.task import DemoRunner
from foveal.tasks.upscale.data.conditions import CONDITIONS
from foveal.tasks.upscale.evaluation.baselines import upsample_lanczos
from foveal.tasks.upscale.evaluation.metrics import compute_luma_psnr
from foveal.tasks.upscale.options import UpscaleOptions

_SCALE = 4
_DETAIL_WINDOW = (slice(320, 416), slice(120, 312))


def run_demo(run: DemoRunner[UpscaleOptions]) -> tuple[Figure, str]:
    original = astronaut()
    low = CONDITIONS["bicubic"](original, _SCALE)
    upscaled = load_image(run(low, UpscaleOptions(_SCALE))["outputs"]["image"]).to_array()
    interpolated = upsample_lanczos(low, _SCALE)
    lanczos_psnr = compute_luma_psnr(interpolated, original, _SCALE)
    psnr = compute_luma_psnr(upscaled, original, _SCALE)
    images = {
        f"Downsampled ×{_SCALE}, then Lanczos, {lanczos_psnr:.1f} dB": interpolated,
        f"Downsampled ×{_SCALE}, then upscaled, {psnr:.1f} dB": upscaled,
        "Original (NASA, public domain)": original,
    }
    summary = f"PSNR is {psnr:.1f} dB, against {lanczos_psnr:.1f} for Lanczos"
    return plot_with_details(images, _DETAIL_WINDOW), summary
