"""Bicubic, Lanczos and LPFN by the standard protocol, and on degraded inputs."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np

from foveal.errors import InputError
from foveal.evaluation.plots import plot_crops
from foveal.evaluation.runner import Evaluation, EvaluationRun
from foveal.tasks.upscale.data.conditions import CONDITIONS
from foveal.tasks.upscale.data.dataset import find_targets, get_subject, read_target
from foveal.tasks.upscale.data.resampling import crop_to_multiple
from foveal.tasks.upscale.evaluation.baselines import BASELINES
from foveal.tasks.upscale.evaluation.metrics import compute_luma_psnr, compute_luma_ssim
from foveal.tasks.upscale.inference.predict import upscale_to_array

_MIN_SIZE = 24  # SSIM's window plus the borders
_PLOTTED_IMAGE_COUNT = 4

type _Scores = tuple[float, float]  # PSNR, SSIM


def evaluate_dataset(run: EvaluationRun) -> Evaluation:
    examples = run.iter_examples(find_targets(run.directory), Path, get_subject)
    scores: dict[tuple[str, str, int, str], list[_Scores]] = defaultdict(list)
    samples: dict[str, dict[str, np.ndarray]] = {}
    for index, (path, model) in enumerate(examples):
        target, _ = read_target(path)
        if (size := min(target.shape[:2])) < _MIN_SIZE:
            raise InputError(f"{path}: width and height must be at least {_MIN_SIZE}, got {size}")
        scales = sorted(model.card.configuration["scales"])
        plotted_cases = (("bicubic", scales[-1]), ("jpeg 60", scales[0]))
        for condition, scale in _list_cases(scales):
            high = crop_to_multiple(target, scale)
            low = CONDITIONS[condition](high, scale)
            results = {name: upsample(low, scale) for name, upsample in BASELINES.items()}
            results[model.card.method] = upscale_to_array(low, model, scale)
            for name, result in results.items():
                psnr = compute_luma_psnr(result, high, scale)
                ssim = compute_luma_ssim(result, high, scale)
                scores[_get_dataset_name(path), condition, scale, name].append((psnr, ssim))
            if index < _PLOTTED_IMAGE_COUNT and (condition, scale) in plotted_cases:
                samples[f"{index + 1}: {condition} ×{scale}"] = results | {"reference": high}
    rows = [_build_row(*key, image_scores) for key, image_scores in scores.items()]
    return Evaluation(rows, {"crops": plot_crops(samples)})


def _list_cases(scales: list[int]) -> list[tuple[str, int]]:
    """Return the bicubic condition at every scale, and the others at the first."""
    return [
        (condition, scale)
        for condition in CONDITIONS
        for scale in (scales if condition == "bicubic" else scales[:1])
    ]


def _get_dataset_name(path: Path) -> str:
    directory = path.resolve().parent
    return directory.parent.name if directory.name.lower() == "hr" else directory.name


def _build_row(
    dataset_name: str, condition: str, scale: int, method: str, scores: list[_Scores]
) -> dict[str, str | float]:
    psnrs, ssims = zip(*scores, strict=True)
    return {
        "data": dataset_name,
        "input": condition,
        "scale": scale,
        "method": method,
        "pictures": len(scores),
        "psnr": round(fmean(psnrs), 2),
        "ssim": round(fmean(ssims), 4),
    }
