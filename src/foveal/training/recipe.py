"""Training recipes: TOML files that are validated, may inherit, and may form a chain."""

import json
import tomllib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
)

from foveal.datasets.splits import Fold
from foveal.errors import UsageError

_MERGED_TABLES = ("network", "data", "fine_tuning")


@dataclass(frozen=True)
class Recipe:
    """The field names are the recipe keys of the user docs."""

    name: str
    batch_size: PositiveInt
    network: dict[str, Any]  # validated by the task's network configuration
    data: dict[str, Any]  # validated by the task's sampler settings
    adam_rate: NonNegativeFloat
    muon_rate: NonNegativeFloat = 0.0  # for hidden weight matrices; 0 assigns them to AdamW
    weight_decay: NonNegativeFloat = 0.0
    minutes: PositiveFloat | None = None
    max_steps: PositiveInt | None = None
    schedule: Literal["decay", "constant"] = "decay"
    continues: str | None = None  # the previous recipe of a chain
    fine_tune_factor: NonNegativeFloat = 0.1  # scales both learning rates when fine-tuning
    fine_tuning: dict[str, Any] = field(default_factory=dict)  # overrides when fine-tuning
    batch_reuse: PositiveInt = 1  # on CUDA, the most steps per new batch while sampling lags
    cuda_graph: bool = False  # whether one CUDA process replays its step as a graph
    compile: bool = False  # whether CUDA runs the loss through torch.compile
    ema: Annotated[float, Field(ge=0, le=1)] = 0.999
    seed: NonNegativeInt = 0
    fold: Fold | None = None  # the subjects that a cross-validation excludes

    def __post_init__(self) -> None:
        if self.minutes is None and self.max_steps is None:
            raise ValueError("minutes or max_steps is required")

    def compute_progress(self, step: int, elapsed_seconds: float) -> float:
        """Return the completed fraction of the run, which ends at whichever limit comes first."""
        time_fraction = elapsed_seconds / (60 * self.minutes) if self.minutes else 0
        step_fraction = step / self.max_steps if self.max_steps else 0
        return min(max(time_fraction, step_fraction), 1)

    def describe_limit(self) -> str:
        limits = {"minutes": self.minutes, "steps": self.max_steps}
        return " or ".join(f"{limit:g} {unit}" for unit, limit in limits.items() if limit)

    def override_keys(self, overrides: dict[str, Any]) -> Self:
        """Return a validated copy. The `network` and `data` tables are merged key by key."""
        return parse_settings(type(self), _merge_tables(asdict(self), overrides))


def read_recipe(config: str, recipe_directory: Path) -> Recipe:
    """Return the recipe at the path `config`, or the one of that name in `recipe_directory`."""
    try:
        table = _read_table(config, recipe_directory)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, TypeError, RecursionError) as error:
        raise UsageError(f"{config} is not a valid recipe: {error}") from error
    recipe = parse_settings(Recipe, table | {"name": Path(config).stem})
    recipe.override_keys(recipe.fine_tuning)  # validates them before they are needed
    return recipe


def read_recipe_chain(config: str, recipe_directory: Path) -> list[Recipe]:
    """Return the recipes that `config` continues, first to last, ending with its own."""
    chain = [read_recipe(config, recipe_directory)]
    while previous := chain[0].continues:
        config = _resolve_reference(previous, config)
        recipe = read_recipe(config, recipe_directory)
        if recipe.name in (link.name for link in chain):
            raise UsageError(f"the recipe is not valid: continues={previous!r} forms a cycle")
        chain.insert(0, recipe)
    # Equal seeds would repeat the same batches in every link.
    return [replace(recipe, seed=recipe.seed + index) for index, recipe in enumerate(chain)]


def parse_settings[SettingsT](settings_type: type[SettingsT], table: dict[str, Any]) -> SettingsT:
    """Return the dataclass for a recipe table, or raise UsageError that names the key.

    Types are strict, unknown keys are rejected, and no number may be negative or infinite.
    """
    try:
        for key, number in _iter_numbers(table):
            if not 0 <= number < float("inf"):
                raise UsageError(f"the recipe is not valid: {key} cannot be {number}")
        # In strict mode, only JSON input may supply a dict for a dataclass.
        text = json.dumps(table, default=str)
        return TypeAdapter(settings_type).validate_json(text, strict=True, extra="forbid")
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "value_error":
            cause = str(first["ctx"]["error"])
        elif first["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            cause = f"unknown key {key}"
        elif first["type"] == "missing":
            cause = f"{key} is required"
        else:
            cause = f"{key}={first['input']!r}: {first['msg'].lower()}"
        raise UsageError(f"the recipe is not valid: {cause}") from error


def _iter_numbers(value: object, key: str = "") -> Iterator[tuple[str, float]]:
    if isinstance(value, dict):
        for child_key, child in value.items():
            yield from _iter_numbers(child, f"{key}.{child_key}" if key else child_key)
    elif isinstance(value, list):
        for child in value:
            yield from _iter_numbers(child, key)
    elif isinstance(value, int | float):
        yield key, value


def _read_table(config: str, recipe_directory: Path) -> dict[str, Any]:
    path = Path(config) if config.endswith(".toml") else recipe_directory / f"{config}.toml"
    if not path.is_file():
        names = ", ".join(sorted(recipe.stem for recipe in recipe_directory.glob("*.toml")))
        raise UsageError(f"no recipe {config}: config must be a .toml file or one of {names}")
    table = tomllib.loads(path.read_text("utf-8-sig"))
    base = _read_table(str(table.pop("base")), recipe_directory) if "base" in table else {}
    base.pop("continues", None)  # a position in a chain is not inherited
    return _merge_tables(base, table)


def _resolve_reference(reference: str, config: str) -> str:
    """Return `reference`, with a path made relative to the recipe file that contains it."""
    return str(Path(config).parent / reference) if reference.endswith(".toml") else reference


def _merge_tables(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    tables = {key: base.get(key, {}) | overrides.get(key, {}) for key in _MERGED_TABLES}
    return base | overrides | tables
