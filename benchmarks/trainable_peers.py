"""The peers without released weights, as TrainingModules with their task's data and loss."""

from dataclasses import replace
from types import SimpleNamespace

import torch
from segmentation_models_pytorch import Linknet, Unet
from torch import nn
from torch.nn import functional

from foveal.tasks import TASKS
from foveal.tasks.fetal_head.inference.views import Plane, View
from foveal.training.pretrained import load_imagenet_weights

_ENCODER_NAME = "resnet34.tv_in1k"
_IMAGENET_MEAN = 0.45
_IMAGENET_STD = 0.225
# Changes to the default recipe. The peers use their authors' optimizer, and LinkNet's usual scale.
_COMMON_OVERRIDES = {"adam_rate": 6e-4, "muon_rate": 0}
RECIPE_OVERRIDES = {
    "fetal-head": _COMMON_OVERRIDES,
    "roads": _COMMON_OVERRIDES | {"network": {"resolution": 0.5}},
}


class RoadLinkNet(nn.Module):
    method = "LinkNet"
    channel_count = 3

    def __init__(self, config):
        super().__init__()
        self.config = config
        self.network = Linknet("resnet34", encoder_weights=None)
        self.network.requires_divisible_input_shape = False  # the check would fix the export's size
        nn.init.constant_(self.network.segmentation_head[0].bias, -2.5)

    def forward(self, pixels):
        return self.network((pixels - _IMAGENET_MEAN) / _IMAGENET_STD).float()


class HeadUNet(nn.Module):
    """Has the outputs of FGA-Net: maps at stride 4, view logits and plane logits."""

    method = "U-Net"
    channel_count = 1

    def __init__(self, config):
        super().__init__()
        self.config = config
        classifier = {"classes": len(View) + len(Plane)}
        self.network = Unet(
            "resnet34", encoder_weights=None, in_channels=1, classes=2, aux_params=classifier
        )

    def forward(self, pixels):
        maps, logits = self.network((pixels - _IMAGENET_MEAN) / _IMAGENET_STD)
        return functional.avg_pool2d(maps, 4), *torch.split(logits, [len(View), len(Plane)], 1)


def create_peer_module(task_name):
    task_module = TASKS[task_name].training_module
    peer_type = {"fetal-head": HeadUNet, "roads": RoadLinkNet}[task_name]

    def get_card_fields(peer):
        fields = task_module.get_card_fields(peer)
        tiling = replace(fields["tiling"], multiple=max(fields["tiling"].multiple, 32))
        return fields | {"method": peer.method, "tiling": tiling}

    def load_pretrained(peer):
        return [load_imagenet_weights(peer.network.encoder, _ENCODER_NAME, peer.channel_count)]

    module = SimpleNamespace(**vars(task_module))
    module.build_network = lambda table: peer_type(task_module.build_network(table).config)
    module.get_card_fields = get_card_fields
    module.load_pretrained = load_pretrained
    return module
