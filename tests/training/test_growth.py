"""Starting a larger network from a trained one."""

import pytest
import torch

from foveal.errors import UsageError
from foveal.runtime.model import ModelFile
from foveal.runtime.torch_engine import load_weights
from foveal.tasks import TASKS
from foveal.training.growth import grow_network


def grow_shipped_model(task_name, changes, preset="fast"):
    """Return the grown network, the shipped one, and an input that the growth did not see."""
    task = TASKS[task_name]
    file = ModelFile.from_path(task.models.resolve_path(preset=preset))
    build_network = task.training_module.build_network
    source = load_weights(build_network(file.card.configuration), file)
    torch.manual_seed(0)
    network = build_network(file.card.configuration | changes)
    example, pixels = torch.rand(2, 1, 64, 64, file.card.preprocessing["channels"])
    grow_network(network, source, example)
    return network, source, pixels.permute(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("task_name", "changes"),
    [
        ("denoise", {"guide_widths": [48, 80, 128], "guide_blocks": [1, 2, 2, 1, 1]}),
        ("upscale", {"width": 48, "coarse_width": 96}),
    ],
)
def test_grown_network_has_the_same_outputs_and_trains_its_new_weights(task_name, changes):
    network, source, pixels = grow_shipped_model(task_name, changes)
    torch.testing.assert_close(network(pixels), source(pixels), rtol=0, atol=1e-4)

    optimizer = torch.optim.SGD(network.parameters(), 1e-3)
    for _ in range(3):  # A gradient reaches a new layer once its output weights are nonzero.
        optimizer.zero_grad()
        torch.cat([output.flatten() for output in network(pixels)]).square().sum().backward()
        optimizer.step()
    source_shapes = {name: weight.shape for name, weight in source.named_parameters()}
    for name, weight in network.named_parameters():
        if source_shapes.get(name) != weight.shape:
            assert weight.grad.count_nonzero() > weight.numel() / 4, name


def test_added_classifier_leaves_the_detector_unchanged():
    network, source, pixels = grow_shipped_model("malaria", {"classifier": True}, "default")
    assert len(network(pixels)) == 3
    torch.testing.assert_close(network(pixels)[:2], source(pixels)[:2])


@pytest.mark.parametrize(
    ("task_name", "changes", "message"),
    [
        ("denoise", {"guide_widths": [16, 64, 96]}, "smaller than that of the previous link"),
        ("upscale", {"groups": 4}, "smaller than that of the previous link"),
        ("upscale", {"groups": 6}, "only widths and the numbers of residual blocks may grow"),
    ],
)
def test_growth_that_would_change_the_outputs_is_rejected(task_name, changes, message):
    with pytest.raises(UsageError, match=message):
        grow_shipped_model(task_name, changes)
