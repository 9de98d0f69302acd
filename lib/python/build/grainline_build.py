"""Builds the wheel with maturin, after putting the CUDA backend where the package will find it."""

from __future__ import annotations

import json
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import build_sdist, get_requires_for_build_sdist, get_requires_for_build_wheel

__all__ = ["build_sdist", "build_wheel", "get_requires_for_build_sdist", "get_requires_for_build_wheel"]

BUNDLED = Path(__file__).parents[1] / "package" / "grainline" / "libmxl-payload-cuda.so"


def _build_cuda_backend() -> str:
    command = ["cargo", "build", "--locked", "--release", "--package", "grainline-cuda"]
    output = subprocess.check_output([*command, "--message-format", "json-render-diagnostics"], text=True)
    files = (name for line in output.splitlines() for name in json.loads(line).get("filenames", []))
    return str(next(name for name in files if name.endswith("libmxl_payload_cuda.so")))


def build_wheel(
    wheel_directory: str, config_settings: Mapping[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    if shutil.which("cargo") is None:
        raise SystemExit("Building Grainline needs Rust. Get it from https://rustup.rs, or install a built wheel.")
    shutil.copy(_build_cuda_backend(), BUNDLED)
    try:
        return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))
    finally:
        BUNDLED.unlink()
