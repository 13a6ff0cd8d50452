"""Denoising in the web UI."""

from foveal.task_api.comparison import ComparisonAdapter


class DenoiseAdapter(ComparisonAdapter):
    TRAINING_ARGUMENTS = ("--self-supervised",)
    TRAINING_HINT = "It learns their type of noise from the inputs, and needs no clean images."
