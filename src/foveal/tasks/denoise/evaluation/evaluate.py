"""The paper's comparison: classic filters and E-FAGF under each type of noise."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from statistics import fmean, median
from time import perf_counter

import numpy as np

from foveal.errors import InputError, UsageError
from foveal.evaluation.metrics import MIN_SSIM_SIZE, compute_psnr, compute_ssim
from foveal.evaluation.plots import plot_crops
from foveal.evaluation.runner import Evaluation, EvaluationRun
from foveal.imaging.color import to_float32, to_uint8
from foveal.tasks.denoise.data.dataset import Example, find_examples
from foveal.tasks.denoise.data.degradations import STANDARD_NOISES
from foveal.tasks.denoise.evaluation.baselines import BASELINES
from foveal.tasks.denoise.evaluation.plots import plot_scores
from foveal.tasks.denoise.inference.predict import denoise_to_array

type _Scores = tuple[float, float, float]  # PSNR, SSIM, seconds


def evaluate_dataset(run: EvaluationRun) -> Evaluation:
    if run.data_options.get("self_supervised"):
        raise UsageError("self_supervised applies only to training: scores need clean images")
    examples = run.iter_examples(
        find_examples(run.directory),
        get_path=lambda example: example.clean,
        get_subject=lambda example: example.scene_name,
    )
    scores: dict[tuple[str, str], list[_Scores]] = defaultdict(list)
    samples: dict[str, dict[str, np.ndarray]] = {}
    for model in run.models:  # excludes compilation from the times
        denoise_to_array(np.zeros((32, 32, 3), np.uint8), model)
    for index, (example, model) in enumerate(examples):
        for noise, noisy, clean in _iter_cases(example, np.random.default_rng(index)):
            sigma = 255 * 10 ** (-compute_psnr(noisy, clean) / 20)
            methods: dict[str, Callable[[np.ndarray], np.ndarray]] = {"input": lambda noisy: noisy}
            if noise != "clean":
                for name, baseline in BASELINES.items():
                    methods[name] = partial(baseline, sigma=sigma)
            methods[model.card.method] = partial(denoise_to_array, model=model)
            results = {}
            for name, method in methods.items():
                start_time = perf_counter()
                results[name] = result = method(noisy).reshape(clean.shape)
                seconds = perf_counter() - start_time
                psnr = compute_psnr(result, clean)
                scores[noise, name].append((psnr, compute_ssim(result, clean), seconds))
            if noise != "clean":
                samples.setdefault(noise, results | {"reference": clean})
    rows = [_build_row(*key, image_scores) for key, image_scores in scores.items()]
    return Evaluation(rows, {"scores": plot_scores(rows), "crops": plot_crops(samples)})


def _iter_cases(
    example: Example, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each noise's name with the noisy and clean image, in uint8 as the baselines need."""
    reference, real_noisy = example.read_pixels()
    if (size := min(reference.shape[:2])) < MIN_SSIM_SIZE:
        raise InputError(
            f"{example.clean}: width and height must be at least {MIN_SSIM_SIZE}, got {size}"
        )
    clean = to_uint8(to_float32(reference))
    if real_noisy is not None:
        yield "real", to_uint8(to_float32(real_noisy)), clean
        return
    for name, add_noise in STANDARD_NOISES.items():
        yield name, to_uint8(add_noise(to_float32(clean), rng)), clean


def _build_row(noise: str, method: str, scores: list[_Scores]) -> dict[str, str | float]:
    psnrs, ssims, seconds = zip(*scores, strict=True)
    return {
        "noise": noise,
        "method": method,
        "pictures": len(scores),
        "psnr": round(fmean(psnrs), 2),
        "ssim": round(fmean(ssims), 4),
        "ms": round(1000 * median(seconds), 1),
    }
