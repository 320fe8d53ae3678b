"""What the CPU offers: its vectors, and how many of its cores this process may use."""

import math
import os
from pathlib import Path

from llvmlite import binding
from numba import config
from numba.core.codegen import get_host_cpu_features

# What Numba compiles for, which is less than the CPU has where it distrusts AVX or is told to: with
# NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma it tries AVX2 on a wider machine.
_FEATURES = set((get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(","))

LANES = 16 if "+avx512bw" in _FEATURES else 8 if "+avx2" in _FEATURES else 4  # Floats in a vector.
REGISTERS = 32 if LANES == 16 or binding.get_process_triple().startswith(("aarch64", "arm64")) else 16
HAS_PAIR_PRODUCTS = LANES >= 8  # Whether one instruction multiplies pairs of 16-bit integers and adds each pair.
HAS_PAIR_SUMS = ("+avx512vnni" if LANES == 16 else "+avxvnni") in _FEATURES  # Whether it also accumulates.

# Each holds microseconds of CPU time and the period that they are for: cgroup version 2, then version 1.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that the process may run on, or fewer if its container's quota would throttle that many."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        try:
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in names).split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return min(cores, math.ceil(quota / period))
    return cores
