#!/usr/bin/env python3
"""Compiles the kernels in this folder and the GPU benchmark's to the PTX that is committed beside them.

Needs no GPU and no CUDA toolkit: NVRTC comes from NVIDIA's wheel, which pip fetches once into
target/nvrtc. With --check, fails if the committed PTX differs instead of rewriting it.
"""

import argparse
import ctypes
import subprocess
import sys
from pathlib import Path

# The oldest CUDA 12 compiler, so that every driver from 525 on can load the result.
NVRTC_VERSION = "12.0.140"
# Without fused multiply-add the kernels match their scalar oracles bit for bit.
OPTIONS = [b"--gpu-architecture=compute_70", b"--fmad=false", b"--std=c++17"]
KERNELS = Path(__file__).resolve().parent
ROOT = KERNELS.parents[2]
OPTIONS.append(b"--include-path=" + bytes(ROOT / "lib" / "capi" / "include"))
CACHE = ROOT / "target" / "nvrtc" / NVRTC_VERSION


def load_nvrtc() -> ctypes.CDLL:
    folder = CACHE / "nvidia" / "cuda_nvrtc" / "lib"
    if not folder.is_dir():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        wheel = f"nvidia-cuda-nvrtc-cu12=={NVRTC_VERSION}"
        subprocess.run([*pip, "--target", str(CACHE), wheel], check=True)
    # NVRTC opens this one by name, and would not find it here.
    ctypes.CDLL(str(folder / "libnvrtc-builtins.so.12.0"))
    return ctypes.CDLL(str(folder / "libnvrtc.so.12"))


def fetch_text(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    return text.value.decode()


def compile_to_ptx(nvrtc: ctypes.CDLL, source: Path) -> str:
    program = ctypes.c_void_p()
    code, name = source.read_bytes(), source.name.encode()
    if nvrtc.nvrtcCreateProgram(ctypes.byref(program), code, name, 0, None, None):
        sys.exit(f"NVRTC refused {source}")
    options = (ctypes.c_char_p * len(OPTIONS))(*OPTIONS)
    if nvrtc.nvrtcCompileProgram(program, len(OPTIONS), options):
        sys.exit(fetch_text(nvrtc, program, "ProgramLog"))
    return fetch_text(nvrtc, program, "PTX").rstrip() + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare, do not write")
    check = parser.parse_args().check
    nvrtc = load_nvrtc()
    for source in [*sorted(KERNELS.glob("*.cu")), ROOT / "bench" / "src" / "gpu" / "kernels.cu"]:
        ptx, output = compile_to_ptx(nvrtc, source), source.with_suffix(".ptx")
        if not check:
            output.write_text(ptx)
        elif output.read_text() != ptx:
            sys.exit(f"{output} is stale: run {Path(__file__).name}")


if __name__ == "__main__":
    main()
