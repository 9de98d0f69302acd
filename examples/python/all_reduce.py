"""Sums an array over ranks.

MXL_DOMAIN=/dev/shm/mxl torchrun --nproc-per-node=2 all_reduce.py
"""

import grainline
import numpy as np

with grainline.Group("example") as group:
    total = group.all_reduce(np.full(48_000, group.rank + 1, np.float32))
    print(f"rank {group.rank} of {group.size} has {total[0]}")
