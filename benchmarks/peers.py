"""Each task's peer networks, compiled for Foveal's engine. Timing needs no trained weights."""

import os

import numpy as np
import torch
from restoration_peers import RLFN, FFDNet
from torch import nn

from foveal.runtime.telemetry import OPT_OUT_VARIABLES
from foveal.tasks import TASKS

os.environ.update(OPT_OUT_VARIABLES)  # before OpenVINO and Hugging Face are imported


def build_ffdnet(height, width):
    return FFDNet(), (3, height // 2 * 2, width // 2 * 2)


def build_rlfn(height, width):
    return RLFN(), (3, height, width)


def build_span(height, width):
    """Return SPAN ×4 with 48 channels, and each block's branches folded into one convolution."""
    from spandrel.architectures.SPAN import SPAN

    network = SPAN(num_in_ch=3, num_out_ch=3, feature_channels=48, upscale=4).eval()
    for name, module in list(network.named_modules()):
        if hasattr(module, "eval_conv"):
            module.update_params()
            network.set_submodule(name, module.eval_conv)
    return network, (3, height, width)


def build_unet(height, width):
    """Return a U-Net for one pass at the shipped model's input size."""
    from segmentation_models_pytorch import Unet

    size = TASKS["fetal-head"].models.load_model().card.preprocessing["size"]
    return Unet("resnet34", encoder_weights=None, in_channels=1, classes=3), (1, size, size)


def build_detr(height, width):
    return _Detr(), (3, height, width)


def build_linknet(height, width):
    from segmentation_models_pytorch import Linknet

    return Linknet("resnet34", encoder_weights=None), (3, height, width)


class _Detr(nn.Module):
    def __init__(self):
        from transformers import DetrForObjectDetection

        super().__init__()
        self.model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")

    def forward(self, pixels):
        result = self.model(pixel_values=pixels)
        return result.logits, result.pred_boxes


PEERS = {
    "denoise": {"FFDNet": build_ffdnet},
    "upscale": {"RLFN": build_rlfn, "SPAN": build_span},
    "fetal-head": {"ResNet-34 U-Net": build_unet},
    "malaria": {"DETR ResNet-50": build_detr},
    "roads": {"ResNet-34 LinkNet": build_linknet},
}


def compile_peer(network, shape, threads):
    """Return a function that runs one pass in OpenVINO, in bfloat16 where the processor has it."""
    import openvino

    pixels = np.random.default_rng(0).random((1, *shape), np.float32)
    program = torch.onnx.export(network.eval(), (torch.tensor(pixels),), verbose=False)
    core = openvino.Core()
    graph = core.read_model(program.model_proto.SerializeToString())
    compiled = core.compile_model(graph, "CPU", {"INFERENCE_NUM_THREADS": threads})
    return lambda: compiled([pixels])
