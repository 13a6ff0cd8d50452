"""The task's shipped and user-trained models."""

from foveal.runtime.loader import ModelLoader

MODELS = ModelLoader("denoise", "foveal.tasks.denoise.training.module:build_network")
