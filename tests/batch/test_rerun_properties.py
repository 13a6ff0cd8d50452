"""Random sequences of file operations and reruns, checked against a model of the directories."""

import shutil
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from support import load_pixels
from support.batches import read_rows, save_field

from foveal.batch.run import Batch
from foveal.tasks import TASKS

TASK = TASKS["malaria"]
SLIDES = st.sampled_from(["A", "B"])
NAMES = st.sampled_from(["1.png", "2.png", "3.png"])
VARIANTS = st.integers(0, 2)
INDEXES = st.integers(0, 5)


def run_batch(arguments, output_directory, overwrite=False, **options):
    model = TASK.models.load_model()
    task_options = TASK.options_type(**options)
    with Batch(TASK, model, task_options, arguments, output_directory, overwrite) as batch:
        return list(batch)


@cache
def get_expected_result(variant):
    """Return the cell count and the mask that a run into a new directory gives."""
    directory = Path(mkdtemp())
    (record,) = run_batch([save_field(directory / "field.png", variant)], directory / "out")
    mask = load_pixels(record.outputs["mask"]).tobytes()
    shutil.rmtree(directory)
    return record.fields["red_cells"], mask


class RerunMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(mkdtemp()).resolve()
        self.variants = {}  # by path, for the files that exist
        self.current_paths = set()  # whose present content has been processed
        for slide in "AB":
            (self.root / "in" / slide).mkdir(parents=True)

    def teardown(self):
        shutil.rmtree(self.root)

    def select_path(self, index):
        return sorted(self.variants)[index % len(self.variants)]

    def write_field(self, path, variant):
        if self.variants.get(path) != variant:
            self.current_paths.discard(path)
        self.variants[save_field(path, variant)] = variant

    def relocate_field(self, path, target):
        if path != target:
            path.replace(target)
            self.variants[target] = self.variants.pop(path)
            self.current_paths -= {path, target}

    @initialize(argument=st.sampled_from(["in", "in/A"]))
    def process_first_fields(self, argument):
        self.add_field("A", "1.png", 0)
        self.add_field("B", "1.png", 1)
        self.rerun_batch(argument, overwrite=False)

    @rule(slide=SLIDES, name=NAMES, variant=VARIANTS)
    def add_field(self, slide, name, variant):
        self.write_field(self.root / "in" / slide / name, variant)

    @precondition(lambda self: self.variants)
    @rule(index=INDEXES, variant=VARIANTS)
    def replace_field(self, index, variant):
        self.write_field(self.select_path(index), variant)

    @precondition(lambda self: self.variants)
    @rule(index=INDEXES, name=NAMES)
    def rename_field(self, index, name):
        path = self.select_path(index)
        self.relocate_field(path, path.with_name(name))

    @precondition(lambda self: self.variants)
    @rule(index=INDEXES, slide=SLIDES)
    def move_field(self, index, slide):
        path = self.select_path(index)
        self.relocate_field(path, self.root / "in" / slide / path.name)

    @precondition(lambda self: self.variants)
    @rule(index=INDEXES)
    def delete_field(self, index):
        path = self.select_path(index)
        path.unlink()
        del self.variants[path]
        self.current_paths.discard(path)

    @rule(argument=st.sampled_from(["in", "in/A", "in/B"]), overwrite=st.booleans())
    def rerun_batch(self, argument, overwrite):
        directory = self.root / argument
        records = run_batch([directory], self.root / "out", overwrite, slides="folder")
        paths = [Path(record.input) for record in records]
        assert paths == sorted(path for path in self.variants if path.is_relative_to(directory))
        for path, record in zip(paths, records, strict=True):
            if record.status == "ok":
                self.current_paths.add(path)
            else:
                assert not overwrite
                assert "pass --overwrite" in record.message
        self.check_tables()

    def check_tables(self):
        rows = read_rows(self.root / "out/results.csv")
        assert {Path(row["input"]) for row in rows} <= self.variants.keys()
        valid_rows = {Path(row["input"]): row for row in rows if row["status"] == "ok"}
        assert valid_rows.keys() >= self.current_paths
        assert len({row["mask"] for row in valid_rows.values()}) == len(valid_rows)
        for path, row in valid_rows.items():
            actual = int(row["red_cells"]), load_pixels(row["mask"]).tobytes()
            assert actual == get_expected_result(self.variants[path])

        expected_counts = {}
        for slide, variant in {(path.parent.name, self.variants[path]) for path in valid_rows}:
            expected_counts[slide] = expected_counts.get(slide, 0) + get_expected_result(variant)[0]
        slide_rows = read_rows(self.root / "out/slides.csv") if rows else []
        counts = {row["slide"]: int(row["red_cells"]) for row in slide_rows if row["red_cells"]}
        assert counts == expected_counts


TestRerunSequences = RerunMachine.TestCase
TestRerunSequences.settings = settings(max_examples=15, stateful_step_count=25)
