"""The task's shipped and user-trained models."""

from foveal.runtime.loader import ModelLoader

MODELS = ModelLoader("malaria", "foveal.tasks.malaria.training.module:build_network")
