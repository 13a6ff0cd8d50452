from dataclasses import replace

import pytest
import torch

from foveal.tasks.fetal_head.config import Config
from foveal.tasks.fetal_head.model.network import FGANet

CONFIG = Config(size=64, width=16, encoder="mobilenetv4_small", planes=True)


@pytest.mark.parametrize(
    "ablation", [None, "products", "feedback", "global_features", "learned_fusion"]
)
def test_network_trains_every_enabled_module(ablation):
    torch.manual_seed(0)
    pixels = torch.rand(2, 1, 64, 64)
    full_network = FGANet(CONFIG)
    network = FGANet(replace(CONFIG, **{ablation: False})) if ablation else full_network
    network.load_state_dict(full_network.state_dict(), strict=False)
    outputs = network(pixels)
    sum(output.square().mean() for output in outputs).backward()
    untrained = {
        name
        for name, weight in network.named_parameters()
        if weight.grad is None or not weight.grad.any()
    }
    assert untrained == ({"fusion"} if ablation in ("global_features", "learned_fusion") else set())
    is_unchanged = torch.equal(outputs[0], full_network(pixels)[0])
    assert is_unchanged == (ablation in (None, "learned_fusion"))
