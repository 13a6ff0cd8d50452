"""Batches on a Dask cluster that listens on the loopback address."""

import json
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster
from support import FOVEAL, add_noise, get_photo, list_output_files, save_image
from support.samples import roads

LOOPBACK = "127.0.0.1"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Yield a scheduler's address and two workers, which have another working directory."""
    with ExitStack() as stack:
        local_cluster = LocalCluster(
            0,
            host=LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},
        )
        address = stack.enter_context(closing(local_cluster)).scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--host", LOOPBACK]
        command += [
            "--nthreads",
            "1",
            "--no-nanny",
            "--no-dashboard",
            "--dashboard-address",
            f"{LOOPBACK}:0",
        ]
        workers = []
        working_directory = tmp_path_factory.mktemp("workers")
        for _ in range(2):
            workers.append(
                subprocess.Popen(command, cwd=working_directory, stderr=subprocess.DEVNULL)
            )
            stack.callback(workers[-1].wait)
            stack.callback(workers[-1].kill)
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, workers


def read_outputs(directory):
    return {
        name: Path(directory, name).read_bytes()
        for name in list_output_files(directory)
        if name != "results.csv"
    }


def test_distributed_windows_match_the_local_result(cluster, cli):
    source = roads.write_raster("a.tif", np.tile(roads.get_village(512)[0], (1, 9, 1)))
    assert cli("roads", source, "-o", "local").code == 0
    assert cli("roads", source, "-o", "remote", "--scheduler", cluster[0]).code == 0
    assert read_outputs("remote") == read_outputs("local")
    with Client(cluster[0], set_as_default=False) as client:
        assert any(
            client.run(lambda: "foveal.tasks.roads.inference.probabilities" in sys.modules).values()
        )


def test_killed_worker_leaves_exactly_one_result_per_input(cluster, cli):
    address, workers = cluster
    names = [
        str(save_image(f"in/{n:02}.png", add_noise(get_photo(300, 300), seed=n))) for n in range(40)
    ]
    Path("in/empty.png").touch()
    command = [*FOVEAL, "denoise", "in", "-o", "remote", "--json", "--scheduler", address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline() for _ in range(4)]
        workers[0].kill()
        assert not Path("remote/39.png").exists(), "the kill came too late to test anything"
        records = list(map(json.loads, [*lines, *process.stdout]))
    assert [record["input"] for record in records] == [*names, "in/empty.png"]
    assert [record["status"] for record in records] == ["ok"] * 40 + ["error"]
    cli("denoise", "in", "-o", "local")
    assert read_outputs("remote") == read_outputs("local")
    rerun = cli("denoise", "in", "-o", "remote", "--json")
    assert sum(record["reused"] for record in rerun.records) == 40


def test_invalid_scheduler_address_is_a_usage_error(cli):
    run = cli("denoise", save_image("a.png"), "-o", "out", "--scheduler", "unknown://127.0.0.1:1")
    assert run.code == 2
    assert "scheduler must be an address" in run.err
