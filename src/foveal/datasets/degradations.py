"""Synthetic noise, blur and compression. Images are H×W×C float32 in 0..1."""

import cv2
import numpy as np
from numpy.random import Generator

from foveal.imaging.color import to_float32, to_uint8

_GAMMA = 2.2
_JPEG_CHROMA_SUBSAMPLINGS = (
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR_422,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420,
)
_DEMOSAIC_CODES = (cv2.COLOR_BayerRGGB2RGB, cv2.COLOR_BayerRGGB2RGB_EA)


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def add_gaussian_noise(clean: np.ndarray, rng: Generator, sigma: float) -> np.ndarray:
    return np.asarray(clean + sigma * rng.standard_normal(clean.shape, np.float32))


def add_poisson_noise(clean: np.ndarray, rng: Generator, peak: float) -> np.ndarray:
    """Add shot noise, with `peak` photons at the value 1."""
    return np.asarray(rng.poisson(clean * peak).astype(np.float32) / peak)


def add_speckle_noise(clean: np.ndarray, rng: Generator, sigma: float) -> np.ndarray:
    return np.asarray(clean * add_gaussian_noise(np.ones_like(clean), rng, sigma))


def add_impulse_noise(pixels: np.ndarray, rng: Generator, density: float) -> np.ndarray:
    """Replace a fraction `density` of pixels, or of samples, by black, white or random values."""
    shape = (*pixels.shape[:2], 1 if rng.random() < 0.6 else pixels.shape[2])
    values = rng.random(shape, np.float32)
    if rng.random() < 0.8:
        values = (values < rng.choice([0.5, 1.0], p=[0.7, 0.3])).astype(np.float32)
    return np.where(rng.random(shape, np.float32) < density, values, pixels)


def add_stripe_noise(pixels: np.ndarray, rng: Generator, sigma: float) -> np.ndarray:
    """Add one Gaussian offset to each row, or to each column."""
    shape = (len(pixels), 1, 1) if rng.random() < 0.5 else (1, pixels.shape[1], 1)
    return np.asarray(pixels + sigma * rng.standard_normal(shape, np.float32))


def render_spots(size: int, psf_sigma: float, rng: Generator) -> np.ndarray:
    """Return size×size×1 point sources under a Gaussian point spread function, with maximum 1."""
    count = round(sample_log_uniform(rng, 1, max(size**2 / (60 * psf_sigma**2), 2)))
    distances = np.arange(size) - rng.uniform(0, size - 1, (2, count, 1))
    rows, columns = np.exp(-0.5 * np.minimum(np.abs(distances) / psf_sigma, 8) ** 2)
    image = (rows.T * rng.uniform(0.15, 1, count)) @ columns
    return np.asarray(image / image.max(), np.float32)[..., None]


def apply_gaussian_blur(pixels: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), sigma).reshape(pixels.shape)


def apply_jpeg_compression(
    pixels: np.ndarray, rng: Generator, quality: int, offset: tuple[int, int] | None = None
) -> np.ndarray:
    """Encode and decode, with a random chroma subsampling.

    The first block starts `offset` pixels above and left of the image; None makes that random.
    """
    top, left = offset or rng.integers(0, 8, 2).tolist()
    padded = cv2.copyMakeBorder(to_uint8(pixels)[..., ::-1], top, 0, left, 0, cv2.BORDER_REFLECT)
    subsampling = _JPEG_CHROMA_SUBSAMPLINGS[rng.integers(len(_JPEG_CHROMA_SUBSAMPLINGS))]
    settings = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, subsampling]
    decoded = cv2.imdecode(cv2.imencode(".jpg", padded, settings)[1], cv2.IMREAD_UNCHANGED)
    assert decoded is not None
    return to_float32(decoded[top:, left:].reshape(pixels.shape)[..., ::-1])


def add_camera_noise(clean: np.ndarray, rng: Generator, level: float) -> np.ndarray:
    """Add sensor noise after a random camera pipeline. `level` is its RMS at mid-gray.

    Demosaicing, color correction, the tone curve and in-camera smoothing and sharpening make the
    noise depend on brightness, and correlate it across pixels and channels. Only the noise passes
    through them, so `clean` remains the target.
    """
    height, width, channel_count = clean.shape
    grain_size = 1.0 if rng.random() < 0.75 else rng.uniform(1.0, 1.8)
    noise = _sample_processed_noise(rng, int(height / grain_size) + 1, int(width / grain_size) + 1)
    if grain_size > 1:
        noise = cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)
    noise = noise[:height, :width, :channel_count]
    noise = noise * (level / noise.std()) * _sample_noise_gain(clean, rng)
    if rng.random() < 0.5:  # in-camera smoothing preserves edges, and the noise near them
        detail = clean - apply_gaussian_blur(clean, 1.0)
        edge_strength = apply_gaussian_blur(np.abs(detail[..., channel_count // 2, None]), 1.5)
        noise *= 0.8 + rng.uniform(0.3, 1.2) * edge_strength / (edge_strength + 0.01)
        noise += rng.uniform(0, 0.5) * detail  # sharpening halos
    return np.asarray(clean + noise)


def _sample_processed_noise(rng: Generator, height: int, width: int) -> np.ndarray:
    """Return RGB noise, at least height×width, after white balance, demosaicing and filtering."""
    mosaic = rng.standard_normal((height + 4, width + 4), np.float32)
    mosaic[::2, ::2] *= rng.uniform(1.0, 1.7)  # white balance amplifies red and blue
    mosaic[1::2, 1::2] *= rng.uniform(1.0, 1.7)
    if rng.random() < 0.25:  # in-camera smoothing leaves heavy-tailed noise
        mosaic *= np.abs(mosaic) ** rng.uniform(0, 0.7)
    counts = (mosaic * 1000 + 30000).clip(0, 65535).astype(np.uint16)
    top, left = rng.integers(1, 3, 2)
    rgb = cv2.cvtColor(counts, _DEMOSAIC_CODES[rng.integers(2)])[top:-1, left:-1]
    noise = (rgb.astype(np.float32) - 30000) / 1000

    red_weight = rng.uniform(0.2, 0.35)
    luma: np.ndarray = noise @ np.array([[red_weight], [0.85 - red_weight], [0.15]], np.float32)
    chroma = apply_gaussian_blur(noise - luma, sample_log_uniform(rng, 0.5, 4))
    if rng.random() < 0.5:  # some demosaicing algorithms keep luma noise white
        luma = add_gaussian_noise(luma, rng, rng.uniform(0, 0.7))
    luma = apply_gaussian_blur(luma, rng.uniform(0.2, 0.75))
    luma += rng.uniform(0, 1.5) * (luma - apply_gaussian_blur(luma, rng.uniform(0.8, 2.0)))
    if rng.random() < 0.5:  # smoothing attenuates high frequencies more than low ones
        luma += rng.uniform(0, 2) * apply_gaussian_blur(luma, rng.uniform(1.5, 3.5))
    chroma_gain = sample_log_uniform(rng, 0.25, 1.6) / chroma.std()
    return np.asarray(luma / luma.std() + chroma * chroma_gain)


def _sample_noise_gain(clean: np.ndarray, rng: Generator) -> np.ndarray:
    """Return shot and read noise times a random tone curve's slope, relative to mid-gray."""
    read_variance = sample_log_uniform(rng, 0.002, 0.2)
    toe = rng.uniform(0.1, 0.4)
    shoulder = rng.uniform(0, 0.85)

    def compute_std(tone: np.ndarray) -> np.ndarray:
        slope = (tone + toe) ** (1 - _GAMMA) * (1 - shoulder * tone * tone * tone)
        return np.asarray(np.sqrt(tone**_GAMMA + read_variance) * slope)

    channel_weight = rng.uniform(0.2, 1)  # color correction mixes the channels' noise
    mean_matrix = np.full((1, clean.shape[2]), 1 / clean.shape[2])
    channel_mean = np.atleast_3d(cv2.transform(clean, mean_matrix))
    tone = channel_weight * clean + (1 - channel_weight) * channel_mean
    return np.asarray(compute_std(tone) / compute_std(np.full(1, 0.4, np.float32)))
