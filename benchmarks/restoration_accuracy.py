"""Scores every restoration preset, FFDNet and RLFN on the same inputs.

    python benchmarks/restoration_accuracy.py --weights DIR [--w2s DIR] [--only denoise|upscale]

`--weights` contains FFDNet_Clip_color.mat and rlfn_x4.pth, and `--w2s` contains W2S's `noisy` and
`clean` directories. Scores are mean PSNR in dB.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
import torch
from restoration_peers import RLFN, FFDNet

import foveal
from foveal.cli.terminal import print_table
from foveal.evaluation.metrics import compute_psnr
from foveal.imaging.color import to_float32, to_rgb, to_uint8
from foveal.tasks import TASKS
from foveal.tasks.denoise.data.dataset import find_examples
from foveal.tasks.denoise.data.degradations import STANDARD_NOISES
from foveal.tasks.upscale.data.conditions import CONDITIONS
from foveal.tasks.upscale.data.dataset import find_targets, read_target
from foveal.tasks.upscale.data.resampling import crop_to_multiple
from foveal.tasks.upscale.evaluation.baselines import BASELINES
from foveal.tasks.upscale.evaluation.metrics import compute_luma_psnr

PHOTOS = Path(os.environ.get("FOVEAL_DATA", "../shared/data"), "photos")

type Pair = tuple[np.ndarray, np.ndarray]  # input, reference
type Method = Callable[[np.ndarray], np.ndarray]


@torch.inference_mode()
def run_peer(network: torch.nn.Module, pixels: np.ndarray) -> np.ndarray:
    """Return the peer's uint8 output, with the channel count of `pixels`."""
    batch = torch.tensor(to_float32(to_rgb(pixels))).permute(2, 0, 1)[None]
    output = network(batch)[0].permute(1, 2, 0).numpy()
    return to_uint8(output if pixels.shape[2] == 3 else output.mean(2, keepdims=True))


def run_ffdnet(network: FFDNet, noisy: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """Run FFDNet at its `sigma` or, if that is 0, at the true RMS of the noise."""
    height, width = noisy.shape[:2]
    padded = np.pad(noisy, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
    requested_sigma = network.sigma
    network.sigma = requested_sigma or 10 ** (-compute_psnr(noisy, clean) / 20)
    denoised = run_peer(network, padded)[:height, :width]
    network.sigma = requested_sigma
    return denoised


def add_salt_and_pepper(clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    choices = rng.random((*clean.shape[:2], 1))
    return np.where(choices < 0.02, choices < 0.01, clean).astype(np.float32)


def read_w2s_pairs(directory: Path) -> Iterator[Pair]:
    """W2S stretches each file separately, so the reference is fitted to the noisy frame."""
    for path in sorted((directory / "noisy").iterdir()):
        noisy = tifffile.imread(path)[..., None]
        clean = tifffile.imread(directory / "clean" / path.name)[..., None].astype(float)
        gain, offset = np.polyfit(clean.ravel(), noisy.ravel(), 1)
        yield noisy, to_uint8((gain * clean + offset) / 255)


def iter_denoise_cases(w2s: Path | None) -> Iterator[tuple[str, list[Pair]]]:
    images = [example.read_pixels()[0] for example in find_examples(PHOTOS / "eval/cbsd68")]
    for name, add_noise in (STANDARD_NOISES | {"impulse 2%": add_salt_and_pepper}).items():
        rng = np.random.default_rng(0)
        selected = images if name == "gaussian 25/255" else images[:12]
        yield name, [(to_uint8(add_noise(to_float32(clean), rng)), clean) for clean in selected]
    examples = find_examples(PHOTOS / "real_noise/cc")
    yield "camera", [example.read_pixels()[::-1] for example in examples]
    if w2s:
        yield "fluorescence", list(read_w2s_pairs(w2s))


def score_denoisers(weights: Path, w2s: Path | None) -> Iterator[dict[str, object]]:
    ffdnet = FFDNet(weights / "FFDNet_Clip_color.mat")
    for name, pairs in iter_denoise_cases(w2s):
        ffdnet.sigma = 25 / 255 if name == "gaussian 25/255" else 0
        outputs = {
            "input": [noisy for noisy, _ in pairs],
            "FFDNet": [run_ffdnet(ffdnet, *pair) for pair in pairs],
        }
        for preset in TASKS["denoise"].models.list_presets():
            outputs[preset] = [foveal.denoise(noisy, preset=preset) for noisy, _ in pairs]
        references = [clean for _, clean in pairs]
        yield {"noise": name, "images": len(pairs)} | {
            method: round(np.mean(list(map(compute_psnr, images, references, strict=True))), 2)
            for method, images in outputs.items()
        }


def score_upscalers(weights: Path) -> Iterator[dict[str, object]]:
    methods: dict[str, Method] = {name: partial(run, scale=4) for name, run in BASELINES.items()}
    methods["RLFN"] = partial(run_peer, RLFN(weights / "rlfn_x4.pth"))
    for preset in TASKS["upscale"].models.list_presets():
        methods[preset] = partial(foveal.upscale, scale=4, preset=preset)
    cases = [("set5", "bicubic"), *(("set14", condition) for condition in CONDITIONS)]
    for dataset_name, condition in cases:
        paths = find_targets(PHOTOS / "eval" / dataset_name)
        targets = [crop_to_multiple(read_target(path)[0], 4) for path in paths]
        pairs = [(CONDITIONS[condition](high, 4), high) for high in targets]
        yield {"data": dataset_name, "input": condition, "images": len(pairs)} | {
            name: round(np.mean([compute_luma_psnr(run(low), high, 4) for low, high in pairs]), 2)
            for name, run in methods.items()
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--w2s", type=Path)
    parser.add_argument("--only", choices=["denoise", "upscale"])
    arguments = parser.parse_args()
    if arguments.only != "upscale":
        print_table(list(score_denoisers(arguments.weights, arguments.w2s)))
    if arguments.only != "denoise":
        print_table(list(score_upscalers(arguments.weights)))


if __name__ == "__main__":
    main()
