"""The evaluation loop: which examples are scored, and by which model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from foveal.datasets.provenance import compute_digest, decode_digests, identify_dataset
from foveal.datasets.splits import get_fold_index, is_in_excluded_split
from foveal.errors import InputError
from foveal.runtime.model import Model

type Evaluator = Callable[[EvaluationRun], Evaluation]


@dataclass(frozen=True)
class Evaluation:
    rows: list[dict[str, Any]]
    figures: dict[str, Figure]  # by file stem


@dataclass(frozen=True)
class EvaluationRun:
    directory: Path
    models: Sequence[Model]  # several for a cross-validation, in the order of their folds
    limit: int | None = None
    on_progress: Callable[[int, int], None] = lambda completed, total: None
    data_options: Mapping[str, Any] = field(default_factory=dict)
    on_warning: Callable[[str], None] = lambda message: None

    def iter_examples[ExampleT](
        self,
        examples: Sequence[ExampleT],
        get_path: Callable[[ExampleT], Path],
        get_subject: Callable[[ExampleT], str],
    ) -> Iterator[tuple[ExampleT, Model]]:
        """Yield each example to score, with the model that did not train on its subject.

        One model is scored on splits such as `val`, if there are any, without the examples that
        trained it. A cross-validation is scored outside those splits.
        """
        if not examples:
            raise InputError(f"{self.directory} contains no examples")
        uses_excluded_split = len(self.models) == 1
        selected = [
            example
            for example in examples
            if is_in_excluded_split(get_path(example), self.directory) == uses_excluded_split
        ]
        selected = selected or list(examples)
        if uses_excluded_split:
            selected = self._drop_training_examples(selected, get_path)
        selected = selected[: self.limit]
        for index, example in enumerate(selected):
            yield example, self.models[get_fold_index(get_subject(example), len(self.models))]
            self.on_progress(index + 1, len(selected))

    def _drop_training_examples[ExampleT](
        self, examples: list[ExampleT], get_path: Callable[[ExampleT], Path]
    ) -> list[ExampleT]:
        """Return the examples that did not train the model, or with a warning all, if all did."""
        sources = self.models[0].card.data
        digests = decode_digests(sources)
        unseen = [
            example
            for example in examples
            if not (digests and compute_digest(get_path(example)) in digests)
        ]
        if not unseen:
            self.on_warning(
                f"all {len(examples)} examples trained this model, so the scores are optimistic: "
                "evaluate on other data, or pass --folds"
            )
            return examples
        if skip_count := len(examples) - len(unseen):
            self.on_warning(
                f"{skip_count} of {len(examples)} examples trained this model, and are not scored"
            )
        # Digests miss re-encoded files, and models of release 0.1.0 have none.
        dataset_names = {_identify_training_split(get_path(example)) for example in unseen}
        for name in sorted({source["name"] for source in sources} & dataset_names, key=str):
            self.on_warning(
                f"this model trained on {name}, and some examples are outside that dataset's "
                "val and test directories, so the scores may be optimistic"
            )
        return unseen


def _identify_training_split(path: Path) -> str | None:
    """Return the public dataset of `path`, unless `path` is in one of its evaluation splits."""
    for directory in path.resolve().parents:
        if not (name := identify_dataset(directory / path.name)):
            return None
        if identify_dataset(directory) != name:  # `directory` is the dataset's root
            return None if is_in_excluded_split(path.resolve(), directory) else name
    return None
