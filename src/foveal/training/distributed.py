"""Data-parallel training in the processes that `torchrun` starts. Usually there is only one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import torch
from torch import distributed, nn


@dataclass(frozen=True)
class DistributedContext:
    rank: int = 0
    world_size: int = 1

    @classmethod
    def from_environment(cls) -> Self:
        return cls(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    @property
    def is_primary(self) -> bool:
        """Whether this is rank 0, which measures time, validates and writes every file."""
        return self.rank == 0

    @contextmanager
    def process_group(self, device: torch.device) -> Iterator[None]:
        if self.world_size == 1:
            yield
            return
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        try:
            yield
        finally:
            distributed.destroy_process_group()

    def wrap_module(self, module: nn.Module) -> nn.Module:
        """Return a module whose gradients are averaged over all ranks."""
        if self.world_size == 1:
            return module
        # A batch may not use every head, for example when it has no example of one scale.
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)

    def broadcast_float(self, value: float) -> float:
        """Return rank 0's `value` on every rank."""
        if self.world_size == 1:
            return value
        tensor = torch.tensor(value, dtype=torch.float64)
        distributed.broadcast(tensor, 0)
        return tensor.item()

    def wait_for_all(self) -> None:
        if self.world_size > 1:
            distributed.barrier()

    def all_equal(self, value: object) -> bool:
        """Return whether every rank passed an equal `value`."""
        values: list[object] = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return all(other == value for other in values)
