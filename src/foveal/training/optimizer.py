"""Muon for hidden weight matrices and AdamW for all other parameters.

No update reads a tensor on the host, so a CUDA graph can capture it.
"""

from collections import defaultdict
from math import sqrt
from typing import Any

import torch
from torch import Tensor, nn

from foveal.training.recipe import Recipe

_WARMUP_STEPS = 100
_WARMUP_FRACTION = 0.1  # of the run, if that ends sooner
_MIN_MATRIX_SIZE = 12
_MUON_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


class HybridOptimizer:
    def __init__(self, network: nn.Module, recipe: Recipe, lr_factor: float) -> None:
        self._recipe = recipe
        self._lr_factor = lr_factor
        self._parameters = list(network.parameters())
        device = self._parameters[0].device
        self._matrices = [p for p in self._parameters if recipe.muon_rate and _is_matrix(p)]
        self._momenta = [torch.zeros_like(_flatten_kernel(p)) for p in self._matrices]
        self._adam_lr = torch.zeros((), device=device)
        self._muon_lr = torch.zeros((), device=device)
        self._adam = torch.optim.AdamW(
            [p for p in self._parameters if not (recipe.muon_rate and _is_matrix(p))],
            self._adam_lr,
            betas=(0.9, 0.99),
            weight_decay=0,
            fused=True,
            capturable=device.type == "cuda",
        )
        self._dtype = torch.bfloat16 if has_native_bfloat16(device) else torch.float32

    def set_learning_rates(self, step: int, progress: float) -> None:
        factor = self._lr_factor * compute_lr_scale(self._recipe.schedule, step, progress)
        self._adam_lr.fill_(self._recipe.adam_rate * factor)
        self._muon_lr.fill_(self._recipe.muon_rate * factor)

    @torch.no_grad()
    def apply_gradients(self) -> None:
        """Update the weights and clear the gradients. Non-finite gradients change no weight."""
        is_finite = nn.utils.clip_grad_norm_(self._parameters, 1.0, foreach=True).isfinite()
        # Fused Adam skips its update on this flag, which is how GradScaler controls it.
        self._adam.found_inf = (~is_finite).float()  # type: ignore[attr-defined]
        self._adam.step()
        self._apply_muon(self._muon_lr * is_finite)
        for parameter in self._parameters:
            parameter.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "momenta": self._momenta}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        # The checkpoint has a copy of the learning-rate tensor, and may be from another device.
        self._adam.param_groups[0].update(lr=self._adam_lr, capturable=self._adam_lr.is_cuda)
        self._momenta = state["momenta"]

    def _apply_muon(self, learning_rate: Tensor) -> None:
        """Process matrices of equal shape as one batch, which needs far fewer kernel launches."""
        groups = defaultdict(list)
        for weight, momentum in zip(self._matrices, self._momenta, strict=True):
            if weight.grad is not None:
                member = (_flatten_kernel(weight), _flatten_kernel(weight.grad), momentum)
                groups[momentum.shape].append(member)
        decay = 1 - learning_rate * self._recipe.weight_decay
        for (row_count, column_count), members in groups.items():
            weights, gradients, momenta = map(list, zip(*members, strict=True))
            gradient = torch.stack(gradients).nan_to_num_(0, 0, 0)
            torch._foreach_lerp_(momenta, gradient.unbind(), 1 - _MUON_MOMENTUM)
            nesterov = gradient.lerp_(torch.stack(momenta), _MUON_MOMENTUM)
            update = orthogonalize_matrices(nesterov.to(self._dtype)).float().contiguous()
            update *= learning_rate
            torch._foreach_mul_(weights, decay)
            scale = sqrt(max(1, row_count / column_count))
            torch._foreach_sub_(weights, update.unbind(), alpha=scale)


def compute_lr_scale(schedule: str, step: int, progress: float) -> float:
    """Return the factor on the peak learning rate: a warmup, then constant or linear decay."""
    warmup = min(1, max((step + 1) / _WARMUP_STEPS, progress / _WARMUP_FRACTION))
    return warmup * (1 - progress if schedule == "decay" else 1)


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of N×rows×columns `matrices` near 1 by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


def has_native_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware has bfloat16. Emulating it is far slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def _is_matrix(parameter: Tensor) -> bool:
    return parameter.ndim in (2, 4) and min(parameter.shape[:2]) >= _MIN_MATRIX_SIZE


def _flatten_kernel(weight: Tensor) -> Tensor:
    """Return a 2-D view, never a copy: kernels are stored channels-last."""
    return weight.detach().movedim(1, -1).view(len(weight), -1)
