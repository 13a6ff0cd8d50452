"""The task's shipped and user-trained models."""

from foveal.runtime.loader import ModelLoader

MODELS = ModelLoader("fetal-head", "foveal.tasks.fetal_head.training.module:build_network")
