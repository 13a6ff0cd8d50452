"""Trains a task's network with one change at a time, for equal steps, and scores each.

    python benchmarks/ablations.py TASK [--steps 1000] [--threads 1] [--data DATA] [--only ROW]

Finished models are kept, so a stopped study resumes.
"""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from foveal.cli.terminal import print_table
from foveal.cli.train import train_with_progress
from foveal.evaluation.runner import EvaluationRun
from foveal.runtime.torch_engine import select_device
from foveal.tasks import TASKS
from foveal.training.recipe import read_recipe
from foveal.training.run import TrainingRun

DATA = Path(os.environ.get("FOVEAL_DATA", "../shared/data"))


@dataclass(frozen=True)
class Study:
    training_directories: list[Path]
    evaluation_directory: Path
    limit: int | None
    summarize_rows: Callable[[list[dict]], dict]  # receives the model's rows only
    changes: dict[str, str]  # to the base recipe, by row name
    common: str = ""  # a change for all rows
    base: str = "default"


def summarize_denoise(rows):
    return {row["noise"]: row["psnr"] for row in rows} | {"ms": min(row["ms"] for row in rows)}


def summarize_fetal_head(rows):
    def find_row(name):
        return next(row for row in rows if name in row["data"])

    others = [row for row in rows if row["view"] == "no head"]
    heads = [row for row in rows if row["view"] != "no head"]
    return {
        "HC18 Dice": find_row("hc18")["dice"],
        "HC error": find_row("hc18")["hc_error_mm"],
        "Barcelona Dice": find_row("barcelona_heads")["dice"],
        "PSFHS Dice": find_row("psfhs")["dice"],
        "AoP error": find_row("psfhs")["aop_error_deg"],
        "heads rejected": round(sum(r["scans"] * (1 - r["measured"] / 100) for r in heads)),
        "others measured": round(sum(r["scans"] * r["measured"] / 100 for r in others)),
    }


def summarize_malaria(rows):
    return {name: rows[0][name] for name in ("iou", "map50", "accuracy")}


def summarize_roads(rows):
    return {name: rows[0][name] for name in ("iou", "cl_dice", "apls")}


def summarize_upscale(rows):
    return {"Set5 ×4": next(r["psnr"] for r in rows if (r["input"], r["scale"]) == ("bicubic", 4))}


STUDIES = {
    "denoise": Study(
        [DATA / "photos", DATA / "photos/real_noise/polyu"],
        DATA / "photos/eval/cbsd68",
        12,
        summarize_denoise,
        {
            "bior6.8": 'network.wavelet = "bior6.8"',
            "no-guided-filter": "network.windows = []",
            "no-guide": "network = { guide_widths = [], guide_blocks = [], windows = [15, 11, 7] }",
            "channel-by-channel": "network.joint_colour = false",
        },
    ),
    "fetal-head": Study(
        [DATA / "fetal"],
        DATA / "fetal",
        None,
        summarize_fetal_head,
        {
            "no-close-up": "network.close_up = false",
            "paper-augmentation": "network.close_up = false\ndata.other_scanners = false",
            "wide-network": "network = { width = 64, size = 256 }",
            "adam-no-dice": "muon_rate = 0\nnetwork.dice_loss = false",
            "plain-decoder": "network = { products = false, feedback = false, "
            "global_features = false }",
        },
        "data.shares = { head = 45, intrapartum = 28, unmasked = 4.5, plane = 12, headless = 3, "
        "organ = 3.5, other = 3, drawn = 1 }",
    ),
    "malaria": Study(
        [DATA / "malaria"],
        DATA / "malaria/nih_cells",
        None,
        summarize_malaria,
        {
            attention: f'network.attention = "{attention}"'
            for attention in ("se", "eca", "bam", "none")
        }
        | {"detr-alone": "network.segment = false"},
    ),
    "roads": Study(
        [DATA / "roads/deepglobe"],
        DATA / "roads/deepglobe",
        None,
        summarize_roads,
        {
            f"{name}-{size}": f"network.window = {size}\nnetwork.resolution = {256 / size}\n{loss}"
            for size in (128, 256)
            for name, loss in {
                "bce": "network.dice_weight = 0\nnetwork.alpha = 0\nnetwork.bce_weight = 1",
                **{f"alpha-{alpha}": f"network.alpha = {alpha}" for alpha in (0.1, 0.2, 0.3)},
            }.items()
        },
        # The published design, narrow and quick enough to learn in minutes.
        "batch_size = 2\nadam_rate = 3e-3\nmuon_rate = 1e-2\nema = 0.99\nnetwork.dropout = 0\n"
        "network.stem_width = 16\nnetwork.layers = [1, 2, 2, 2, 2]\nnetwork.dulr_levels = 1",
        base="paper",
    ),
    "upscale": Study(
        [DATA / "photos/train" / name for name in ("div2k_quarter", "general100")],
        DATA / "photos/eval/set5",
        None,
        summarize_upscale,
        {
            f"theta-{theta}": f"network = {{ controller = false, theta = {theta} }}"
            for theta in (0, 0.01, 0.1, 0.2, 1)
        }
        | {
            "no-edge-net": "network = { controller = false, edge_widths = [] }",
            "no-attention": "network = { controller = false, channel_attention = false, "
            "spatial_attention = false }",
            "controller": "",
        },
        # The published network and curriculum, in steps small and strong enough for minutes.
        "batch_size = 4\nadam_rate = 1e-3\nmuon_rate = 6e-3\ndata.stages = ["
        "{ patch = 16, kinds = { clean = 1 } },"
        "{ start = 0.5, patch = 16, kinds = { clean = 5, noise = 1, blur = 1, jpeg = 1 } },"
        "{ start = 0.8, patch = 16, artefact_weight = 0.1,"
        " kinds = { clean = 5, noise = 1, blur = 1, jpeg = 1, heavy_blur = 2 } }]",
        base="paper",
    ),
}


def train_variant(name, study, task, arguments):
    path = arguments.output / task.name / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        config = path.with_suffix(".toml")
        config.write_text(f'base = "{study.base}"\n{study.common}\n{study.changes.get(name, "")}\n')
        limits = {"minutes": None, "max_steps": arguments.steps}
        recipe = read_recipe(str(config), task.recipe_directory).override_keys(limits)
        directories = [*study.training_directories, *arguments.data]
        device = select_device(None, arguments.threads)
        module = task.training_module
        train_with_progress(TrainingRun(task.name, module, recipe, directories, None, path, device))
    return path


def score_variant(path, study, task, threads):
    model = task.models.load_model(path, threads=threads)
    rows = task.evaluator(EvaluationRun(study.evaluation_directory, [model], study.limit)).rows
    rows = [row for row in rows if row.get("method", model.card.method) == model.card.method]
    return {"change": path.stem, "steps": model.card.recipe["steps"]} | study.summarize_rows(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=STUDIES)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--data", type=Path, action="append", default=[], help="more training data")
    parser.add_argument("-o", "--output", type=Path, default=Path("runs/ablations"))
    parser.add_argument("--only", action="append", help="a row to run, instead of all")
    arguments = parser.parse_args()
    study = STUDIES[arguments.task]
    task = TASKS[arguments.task]
    names = arguments.only or ("unchanged", *study.changes)
    paths = [train_variant(name, study, task, arguments) for name in names]
    print_table([score_variant(path, study, task, arguments.threads) for path in paths])
