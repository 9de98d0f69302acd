"""Grainline as a backend of `torch.distributed`, for tensors on the CPU and on CUDA devices.

import grainline.torch
torch.distributed.init_process_group("grainline")
"""

import torch.distributed as dist

from ._process_group import NAME, ProcessGroup

dist.Backend.register_backend(NAME, ProcessGroup, devices=["cpu", "cuda"])

__all__ = ["ProcessGroup"]
