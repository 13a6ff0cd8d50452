"""The denoiser's training loss."""

from torch import Tensor

_ERROR_FLOOR = 3e-5  # 45 dB; without it, nearly clean patches would dominate the gradient
_NOISE_FLOOR = 0.04  # of the noise power; without it, flat patches would
_BIAS_WEIGHT = 8.0  # on the squared error of a patch's mean, which MSE hardly penalizes


def compute_log_mse(denoised: Tensor, noisy: Tensor, clean: Tensor) -> Tensor:
    """Return a loss like negative mean PSNR, which weights weak and strong noise equally."""
    error = (denoised - clean).square().mean((1, 2, 3))
    bias = (denoised - clean).mean((2, 3)).square().mean(1)
    noise_power = (noisy - clean).square().mean((1, 2, 3))
    return (error + _BIAS_WEIGHT * bias + _NOISE_FLOOR * noise_power + _ERROR_FLOOR).log().mean()


def compute_noisy_target_loss(denoised: Tensor, noisy: Tensor, target: Tensor) -> Tensor:
    """Return MSE relative to each patch's noise power. Its minimum is the target's mean."""
    error = (denoised - target).square().mean((1, 2, 3))
    noise_power = (noisy - target).square().mean((1, 2, 3))
    return (error / (noise_power + _ERROR_FLOOR)).mean()
