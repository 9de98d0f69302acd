"""Uncompressed video, audio and data between programs, in shared memory or on a GPU.

import grainline

with grainline.Domain("/dev/shm/studio").follow(grainline.flow_id("camera 1")) as camera:
    for grain in camera:
        brightness = grain.array.mean()
        grain.verify()
        print(grain.index, brightness)
"""

from . import _native, errors, time
from ._collective import Group, Operations, Pending
from ._definition import Definition, FlowInfo, flow_id
from ._device import DeviceArray
from ._domain import Domain, FlowStatus
from ._following import Attached, Detached, Follower, Rewound, Skipped
from ._graphs import GraphFilter, GraphSlot
from ._kernels import KernelInput, get_include
from ._reading import Grain, GrainReader, SampleReader, Window
from ._tensors import pack, pack_v210, unpack, unpack_v210
from ._writing import GrainWriter, Loan, SampleWriter
from .errors import Error

__version__ = _native.VERSION

__all__ = [
    "Attached",
    "Definition",
    "Detached",
    "DeviceArray",
    "Domain",
    "Error",
    "FlowInfo",
    "FlowStatus",
    "Follower",
    "Grain",
    "GrainReader",
    "GrainWriter",
    "GraphFilter",
    "GraphSlot",
    "Group",
    "KernelInput",
    "Loan",
    "Operations",
    "Pending",
    "Rewound",
    "SampleReader",
    "SampleWriter",
    "Skipped",
    "Window",
    "errors",
    "flow_id",
    "get_include",
    "pack",
    "pack_v210",
    "time",
    "unpack",
    "unpack_v210",
]
