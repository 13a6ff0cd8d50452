"""The task's shipped and user-trained models."""

from foveal.runtime.loader import ModelLoader

MODELS = ModelLoader("roads", "foveal.tasks.roads.training.module:build_network")
