"""The task registry. A new task is one directory and one entry here."""

from foveal.task_api.task import AnyTask
from foveal.tasks.denoise import DenoiseTask
from foveal.tasks.fetal_head import FetalHeadTask
from foveal.tasks.malaria import MalariaTask
from foveal.tasks.roads import RoadsTask
from foveal.tasks.upscale import UpscaleTask

_TASKS: list[AnyTask] = [DenoiseTask(), UpscaleTask(), FetalHeadTask(), MalariaTask(), RoadsTask()]
TASKS = {task.name: task for task in _TASKS}
