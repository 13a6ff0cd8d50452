"""In-process timings: against the peers, against input size, and for a directory run."""

import shutil
from collections import Counter
from dataclasses import replace
from functools import partial
from math import prod

import peers
from timing import format_duration, time_interleaved

from foveal.batch.run import Batch
from foveal.io.images.read_write import load_image
from foveal.runtime.model import ModelFile
from foveal.runtime.openvino_graph import build_graph

_WEIGHTED_OPERATIONS = ("Convolution", "GroupConvolution", "ConvolutionBackpropData", "MatMul")


def predict_file(task, model, path):
    """Go from a file to its result, without writing any output."""
    job = task.job
    options = job.resolve_options(path, task.options_type())
    return job.process_input(job.read_input(path, options), model, options, lambda fraction: None)


def compare_with_peers(task, path, threads, rounds):
    """Return the seconds by preset and by peer. A peer is timed for its forward pass alone."""
    methods = {
        preset: partial(predict_file, task, task.models.load_model(file, threads=threads), path)
        for preset, file in task.models.list_presets().items()
    }
    assert methods["default"]().status == "ok"
    height, width = load_image(path).to_array().shape[:2]
    for name, build_peer in peers.PEERS[task.name].items():
        methods[name] = peers.compile_peer(*build_peer(height, width), threads)
    return time_interleaved(methods, rounds)


def measure_growth(task, typical_path, large_path, threads, rounds):
    """Return the time ratio. Ten typical inputs alternate with one large one, for equal periods."""
    predict = partial(predict_file, task, task.models.load_model(threads=threads))
    methods = {
        "typical": lambda: [predict(typical_path) for _ in range(10)],
        "large": lambda: predict(large_path),
    }
    seconds = time_interleaved(methods, rounds)
    return 10 * seconds["large"] / seconds["typical"]


def time_directory_run(task, directory, threads, rounds):
    """Compare a warm run, with all its outputs, with the same network passes alone."""
    model = task.models.load_model(threads=threads)
    output_directory = directory.with_name("outputs")
    passes = []

    def record_pass(pixels, output_index=None):
        passes.append((pixels.copy(), output_index))
        return model.engine(pixels, output_index)

    def run_batch(model):
        shutil.rmtree(output_directory, ignore_errors=True)
        with Batch(task, model, task.options_type(), [directory], output_directory) as batch:
            assert all(record.status != "error" for record in batch)

    def replay_passes():
        for pixels, output_index in passes:
            model.engine(pixels, output_index)

    run_batch(replace(model, engine=record_pass))
    seconds = time_interleaved({"run": lambda: run_batch(model), "network": replay_passes}, rounds)
    file = ModelFile.from_path(task.models.resolve_path())
    pass_counts = Counter((pixels.shape, output_index) for pixels, output_index in passes)
    flops = sum(
        count * _count_flops(build_graph(file, False, *key)) for key, count in pass_counts.items()
    )
    return {
        "each file": format_duration(seconds["run"] / len(list(directory.iterdir()))),
        "outside the network": f"{1 - seconds['network'] / seconds['run']:.0%}",
        "network, GFLOP/s": round(flops / seconds["network"] / 1e9),
    }


def _count_flops(graph):
    """Count two operations for each multiply-accumulate of a convolution or matrix product."""
    mac_count = 0
    for node in graph.get_ops():
        operation = node.get_type_name()
        if operation not in _WEIGHTED_OPERATIONS or node.output(0).partial_shape.is_dynamic:
            continue
        input_shape, weight_shape, output_shape = (
            list(port.shape) for port in (*node.input_values()[:2], node.output(0))
        )
        if operation == "MatMul":
            inner_axis = -2 if node.get_attributes()["transpose_a"] else -1
            mac_count += prod(output_shape) * input_shape[inner_axis]
        else:
            map_shape = input_shape if "Backprop" in operation else output_shape
            mac_count += prod(weight_shape) * map_shape[0] * prod(map_shape[2:])
    return 2 * mac_count
