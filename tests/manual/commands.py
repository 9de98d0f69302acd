#!/usr/bin/env python3
"""Runs the `sh` blocks of the manual, or of the pages named, word for word from a fresh clone of HEAD.

A page is one shell, in namespaces of its own where `studio` is this machine and `clip.mp4` exists. It passes if no
command fails, in the background either. It needs root.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from links import PAGES, ROOT

WORK = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "manual"
CLONE, PREFIX = WORK / "clone", WORK / "prefix"

# A command that matches is left out, for the reason given. The first match counts.
LEFT_OUT = {
    r"^\./scripts/(test|fuzz|bench|package)\b|scripts/test$": "scripts/test --full runs it",
    r"^pip install": "tests/packaging/installs runs it",
    r"acme|my-program": "stands for a program of the reader's own",
    r"^docker ": "tests/packaging/image builds it with buildah",
    r"^kubectl ": "needs a cluster",
    r"\bsudo ": "needs a booted systemd",
    r"cuda|examples/gpu/|gpu-suite|needs_gpu|GRAINLINE_LIBFABRIC": "needs an NVIDIA GPU",
    r"gpu_filter|snapshot Inverted": "needs an NVIDIA GPU and PyTorch",
    r"mlx5_": "needs an RDMA adapter",
    r"needs_reference|PREFIX": "needs MXL_REFERENCE",
}
# Its commands play to a screen for ever, so gst-plugin/tests/it/manual.rs runs them with other sinks.
OTHER_TESTS = {"gstreamer.md"}

BEFORE = """
set -euo pipefail
ip link set lo up
for folder in /dev/shm /opt; do mount -t tmpfs tmpfs $folder; done
echo '127.0.0.1 localhost studio gallery' "$(hostname)" >/opt/hosts && mount --bind /opt/hosts /etc/hosts
mkdir "$HOME"
ffmpeg -loglevel error -f lavfi -i testsrc=size=320x180:rate=25 -f lavfi -i sine -t 2 clip.mp4
started=()
set -x
"""
AFTER = """
set +x
sleep 3
for job in "${started[@]}"; do kill -0 "$job" 2>/dev/null || wait "$job"; done
"""


def commands(page):
    for block in re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        yield from filter(None, block.replace("\\\n", " ").splitlines())


def script(page):
    for command in commands(page):
        code = re.sub(r"(^|\s+)#.*", "", command)
        if reason := next((reason for pattern, reason in LEFT_OUT.items() if re.search(pattern, code)), None):
            if reason.startswith("needs"):
                print(f"skipped: {page.name}: {' '.join(code.split()[:3])} ({reason})")
        elif code.endswith("&"):
            # As long as it takes to type the next line.
            yield f"{code} started+=($!); sleep 1"
        elif code:
            yield code


def passes(page):
    lines = list(script(page))
    if not lines:
        return True
    environment = {
        "CARGO_HOME": str(Path.home() / ".cargo"),
        "RUSTUP_HOME": str(Path.home() / ".rustup"),
        **{name: value for name, value in os.environ.items() if name not in ("CARGO_TARGET_DIR", "MXL_DOMAIN")},
        "HOME": "/opt/home",
        "PATH": f"{PREFIX}/bin:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": f"{PREFIX}/lib/pkgconfig",
        "LD_LIBRARY_PATH": f"{PREFIX}/lib",
        "GST_PLUGIN_PATH": f"{PREFIX}/lib/gstreamer-1.0",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
    }
    namespaces = ["unshare", "--mount", "--net", "--pid", "--mount-proc", "--kill-child"]
    shell = ["timeout", "--signal=KILL", "1800", *namespaces, "bash", "-c", "\n".join([BEFORE, *lines, AFTER])]
    log = WORK / f"{page.stem}.log"
    with log.open("w") as output:
        status = subprocess.call(
            shell, cwd=CLONE, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    subprocess.run(["git", "clean", "--quiet", "--force", "-d"], cwd=CLONE, check=True)
    print(f"{page.name}: {len(lines)} commands, {'FAILED' if status else 'ok'}", flush=True)
    if status:
        print(*log.read_text(errors="replace").splitlines()[-30:], sep="\n")
    return status == 0


def make_clone():
    """What was compiled for the last clone is kept, since Cargo knows what is stale."""
    built = WORK / "target"
    if (CLONE / "target").exists():
        (CLONE / "target").rename(built)
    for folder in CLONE, PREFIX:
        shutil.rmtree(folder, ignore_errors=True)
    subprocess.run(["git", "clone", "--quiet", ROOT, CLONE], check=True)
    if built.exists():
        built.rename(CLONE / "target")
    environment = {name: value for name, value in os.environ.items() if name != "CARGO_TARGET_DIR"}
    for command in ["cargo", "fetch", "--locked"], ["scripts/install", PREFIX]:
        subprocess.run(command, cwd=CLONE, env=environment, check=True)


if __name__ == "__main__":
    make_clone()
    wanted = set(sys.argv[1:]) or {page.name for page in PAGES} - OTHER_TESTS
    results = [passes(CLONE / page.relative_to(ROOT)) for page in PAGES if page.name in wanted]
    sys.exit(not (results and all(results)))
