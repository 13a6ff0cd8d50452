from pathlib import Path

import pytest

from foveal.errors import UsageError
from foveal.tasks import TASKS
from foveal.training.optimizer import compute_lr_scale
from foveal.training.recipe import read_recipe, read_recipe_chain

TASK = TASKS["denoise"]


def write_recipe(directory, text, name="custom"):
    path = Path(directory, f"{name}.toml")
    path.write_text(f'base = "paper"\n{text}')
    return str(path)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("minutes = ", "Invalid value"),
        ("minuts = 3", "unknown key minuts"),
        ("batch_size = 0", "batch_size=0"),
        ("max_steps = 1.5", "max_steps=1.5"),
        ("ema = 'high'", "ema='high'"),
        ("adam_rate = nan", "adam_rate cannot be nan"),
        ("schedule = 'cosine'", "schedule='cosine'"),
        ("fine_tuning.batch_size = 0", "batch_size=0"),
        ("network.widht = 3", "unknown key widht"),
        ("network.width = -3", "network.width cannot be -3"),
        ("network.edge_attention = 'no'", "edge_attention='no'"),
    ],
)
def test_invalid_recipe_error_names_the_key(tmp_path, line, cause):
    with pytest.raises(UsageError, match=cause):
        recipe = read_recipe(write_recipe(tmp_path, line), TASK.recipe_directory)
        TASK.training_module.build_network(recipe.network)


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_every_shipped_recipe_builds_its_network(task):
    for path in task.recipe_directory.glob("*.toml"):
        recipe = read_recipe_chain(path.stem, task.recipe_directory)[-1]
        assert list(task.training_module.build_network(recipe.network).parameters())


def test_progress_follows_the_nearer_limit(tmp_path):
    config = write_recipe(tmp_path, "minutes = 1\nmax_steps = 100")
    recipe = read_recipe(config, TASK.recipe_directory)
    assert recipe.compute_progress(50, 6) == 0.5
    assert recipe.compute_progress(10, 45) == 0.75
    assert recipe.compute_progress(10, 600) == 1


def test_chain_is_ordered_and_each_link_has_its_own_seed(tmp_path):
    write_recipe(tmp_path, "schedule = 'constant'", "first")
    chain = read_recipe_chain(
        write_recipe(tmp_path, "continues = 'first.toml'"), TASK.recipe_directory
    )
    assert [(link.name, link.schedule) for link in chain] == [
        ("first", "constant"),
        ("custom", "decay"),
    ]
    assert chain[0].seed != chain[1].seed


def test_cyclic_chain_is_rejected(tmp_path):
    with pytest.raises(UsageError, match="cycle"):
        read_recipe_chain(
            write_recipe(tmp_path, "continues = 'custom.toml'"), TASK.recipe_directory
        )


@pytest.mark.parametrize(
    ("schedule", "step", "progress", "expected"),
    [("constant", 9, 0.001, 0.1), ("constant", 900, 0.75, 1), ("decay", 900, 0.75, 0.25)],
)
def test_lr_scale_warms_up_then_follows_the_schedule(schedule, step, progress, expected):
    assert compute_lr_scale(schedule, step, progress) == pytest.approx(expected)
