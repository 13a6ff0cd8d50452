"""The task's shipped and user-trained models."""

from foveal.runtime.loader import ModelLoader

MODELS = ModelLoader("upscale", "foveal.tasks.upscale.training.module:build_network")
