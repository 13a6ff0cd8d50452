import numpy as np
from support import save_image
from support.samples.fetal_head import get_scan, write_data

from foveal.datasets.splits import Fold
from foveal.tasks import TASKS
from foveal.tasks.fetal_head.config import Config
from foveal.tasks.fetal_head.inference.views import Plane, View
from foveal.tasks.fetal_head.training.sampler import Sampler, Settings
from foveal.training.recipe import read_recipe

CONFIG = Config(size=64, width=16)


def test_sampler_excludes_validation_split_and_fold(tmp_path):
    write_data(tmp_path / "dataset" / "train")
    save_image(tmp_path / "dataset" / "val" / "a.png", get_scan())
    save_image(
        tmp_path / "dataset" / "val" / "a_mask.png", get_scan()[:9]
    )  # Reading this would fail.

    def count_examples(fold):
        return Sampler([tmp_path], Settings({"head": 1}), CONFIG, fold).sources[0]["examples"]

    assert count_examples(None) == 5
    assert sum(5 - count_examples(Fold(index, 5)) for index in range(5)) == 5


def test_sample_batch_outlines_exactly_the_heads(tmp_path):
    write_data(tmp_path)
    for name in ("patient001_DZA_plane0", "patient001_EGY_plane0", "patient003_DZA_plane0"):
        save_image(tmp_path / "abdomen" / f"{name}.png", get_scan()[::-1])
    recipe = read_recipe("default", TASKS["fetal-head"].recipe_directory)
    settings = Settings(recipe.data["shares"] | {"split_screen": 10}, other_scanners=True)
    sampler = Sampler([tmp_path], settings, Config(**recipe.network), None)
    batch = sampler.sample_batch(np.random.default_rng(0), 150, 0)
    assert set(batch["view"].tolist()) == {View.HEAD, View.ABDOMEN, View.OTHER}
    assert np.array_equal(batch["maps"].any((1, 2, 3)), batch["view"] == View.HEAD)
    assert (batch["pixels"].min(), batch["pixels"].max()) == (0, 255)
    assert not batch["plane_weight"].any()  # Without plane labels, the classifier is preserved.


def test_sample_batch_uses_plane_labels(tmp_path):
    write_data(tmp_path)
    for index in range(3):
        save_image(tmp_path / "planes" / f"{index}.png", get_scan())
    rows = "".join(f"{index}.png,Trans-cerebellum\n" for index in range(3))
    (tmp_path / "planes" / "planes.csv").write_text(f"filename,brain plane\n{rows}")
    sampler = Sampler([tmp_path], Settings({"unmasked": 1}), CONFIG, None)
    batch = sampler.sample_batch(np.random.default_rng(0), 2, 0)
    assert batch["candidate_planes"].nonzero()[1].tolist() == [Plane.TRANSCEREBELLAR] * 2
    assert batch["plane_weight"].tolist() == [1, 1]
    assert batch["map_weight"].tolist() == [0, 0]
