"""Builds the wheel with maturin, after putting the CUDA backend and the command where it will find them."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import get_requires_for_build_sdist, get_requires_for_build_wheel

__all__ = ["build_sdist", "build_wheel", "get_requires_for_build_sdist", "get_requires_for_build_wheel"]

BUNDLED = Path(__file__).parents[1] / "package" / "grainline" / "libmxl-payload-cuda.so"
# What pip installs outside the package. pyproject.toml names this folder.
DATA = Path(__file__).parents[1] / "data"


def _build(package: str, *names: str) -> list[Path]:
    """The files of these names, from GRAINLINE_BUILD_DIR if that is set."""
    if built := os.environ.get("GRAINLINE_BUILD_DIR"):
        return [Path(built, name) for name in names]
    command = ["cargo", "build", "--locked", "--release", "--package", package]
    output = subprocess.check_output([*command, "--message-format", "json-render-diagnostics"], text=True)
    files = (Path(name) for line in output.splitlines() for name in json.loads(line).get("filenames", []))
    return [file for file in files if file.name in names]


def _has_gstreamer() -> bool:
    query = ["pkg-config", "--exists", "gstreamer-video-1.0 >= 1.22"]
    return shutil.which("pkg-config") is not None and subprocess.call(query) == 0


def build_wheel(
    wheel_directory: str, config_settings: Mapping[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    if shutil.which("cargo") is None:
        raise SystemExit("Building Grainline needs Rust. Get it from https://rustup.rs, or install a built wheel.")
    [backend] = _build("grainline-cuda", "libmxl_payload_cuda.so")
    programs = _build("grainline-cli", "grainline")
    # Without this one, `play` and `record` say what to install.
    programs += _build("grainline-gst", "grainline-gst") if _has_gstreamer() else []
    copies = {DATA / "scripts" / program.name: program for program in programs}
    # The package finds the backend beside itself, and the command in ../lib.
    copies |= {BUNDLED: backend, DATA / "data" / "lib" / BUNDLED.name: backend}
    try:
        for copy, original in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            subprocess.check_call(["install", "--strip", original, copy])
        return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))
    finally:
        BUNDLED.unlink(missing_ok=True)
        shutil.rmtree(DATA, ignore_errors=True)


def build_sdist(sdist_directory: str, config_settings: Mapping[str, Any] | None = None) -> str:
    DATA.mkdir(exist_ok=True)
    return str(maturin.build_sdist(sdist_directory, config_settings))
