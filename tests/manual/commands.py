#!/usr/bin/env python3
"""Runs the `sh` blocks of the manual, or of the pages named, word for word from a fresh clone of HEAD. It needs root.

Each page gets two hosts, studio and gallery, with a shell each and a network of their own between them. They share
their working folder, in which `clip.mp4` exists. A block runs on studio, until a comment starts with `# On gallery` or
`# On both`. A command that ends in `# shows "TEXT"` must print that text. A page passes if no command fails, in the
background either.
"""

import argparse
import itertools
import operator
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hosts import Host, two_hosts
from links import PAGES, ROOT

# A command that matches is left out, for the reason given. The first match counts.
LEFT_OUT = {
    r"^(\./)?scripts/(test|fuzz|bench|package)\b": "scripts/test --full runs it",
    r"^pip install": "tests/packaging/installs runs it",
    r"acme|my-program": "stands for a program of the reader's own",
    r"^docker ": "tests/packaging/image builds it with buildah",
    r"^kubectl ": "needs a cluster",
    r"\bsudo ": "needs a booted systemd",
    r"cuda|examples/gpu/|gpu-suite|needs_gpu|GRAINLINE_LIBFABRIC": "needs an NVIDIA GPU",
    r"gpu_filter|snapshot Inverted": "needs an NVIDIA GPU and PyTorch",
    r"mlx5_": "needs an RDMA adapter",
}
BUILDS = {r"^cargo build|^\./scripts/(install|demo)\b": "builds, and runs with --full"}
# Its commands play to a screen for ever, so gst-plugin/tests/it/manual.rs runs them with other sinks.
OTHER_TESTS = {"gstreamer.md"}
# The seconds for which a command is tried again once something runs in the background, since that may not be ready.
PATIENCE = 60


@dataclass(frozen=True)
class Command:
    hosts: tuple[str, ...]
    code: str
    shows: str


@dataclass(frozen=True)
class Site:
    """Where the pages' commands run, and where Grainline is installed for them."""

    folder: Path
    prefix: Path
    built: bool
    verbose: bool


def commands(page: Path) -> Iterator[Command]:
    for block in re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        hosts: tuple[str, ...] = ("studio",)
        for line in block.replace("\\\n", " ").splitlines():
            if place := re.match(r"# On (studio|gallery|both)", line):
                hosts = ("studio", "gallery") if place[1] == "both" else (place[1],)
            if code := re.sub(r"(^|\s+)#.*", "", line):
                shows = re.search(r'# shows "(.*)"$', line)
                yield Command(hosts, code, shows[1] if shows else "")


def runnable(page: Path, left_out: dict[str, str]) -> Iterator[Command]:
    for command in commands(page):
        reason = next((reason for pattern, reason in left_out.items() if re.search(pattern, command.code)), None)
        if not reason:
            yield command
        elif reason.startswith("needs"):
            print(f"skipped: {page.name}: {' '.join(command.code.split()[:3])} ({reason})")


def succeeds(host: Host, command: Command, patient: bool) -> bool:
    if command.code.endswith("&"):
        # The pause is as long as it takes to type the next line.
        return host.run(f"{command.code} started+=($!); sleep 1")
    code = command.code
    if command.shows:
        code = f'shown=$({code}) && echo "$shown" && [[ $shown == *{shlex.quote(command.shows)}* ]]'
    if host.run(code):
        return True
    if not patient:
        return False
    print(f"{host.name}: trying again: {command.code}", flush=True)
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        time.sleep(2)
        if host.run(code):
            return True
    return False


def passes(page: Path, site: Site) -> bool:
    folder, prefix = site.folder, site.prefix
    steps = list(runnable(page, LEFT_OUT | BUILDS if site.built else LEFT_OUT))
    if not steps:
        return True
    environment = {
        "CARGO_HOME": str(Path.home() / ".cargo"),
        "RUSTUP_HOME": str(Path.home() / ".rustup"),
        **{name: value for name, value in os.environ.items() if name not in ("CARGO_TARGET_DIR", "MXL_DOMAIN")},
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig",
        "LD_LIBRARY_PATH": f"{prefix}/lib",
        "GST_PLUGIN_PATH": f"{prefix}/lib/gstreamer-1.0",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
    }
    before = set(folder.iterdir())
    clip = "ffmpeg -nostdin -loglevel error -f lavfi -i testsrc=size=320x180:rate=25 -f lavfi -i sine -t 2 clip.mp4"
    subprocess.run(clip.split(), cwd=folder, check=True)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with two_hosts(folder, environment, log) as hosts:
            if site.built:
                # Where the pages install to.
                hosts["studio"].run(f"ln -s {shlex.quote(str(prefix))} /opt/grainline")
            in_background = itertools.accumulate((step.code.endswith("&") for step in steps), operator.or_)
            passed = all(
                succeeds(hosts[name], step, patient)
                for step, patient in zip(steps, in_background, strict=True)
                for name in step.hosts
            )
            ended_well = 'kill -0 "$job" 2>/dev/null || wait "$job" || exit'
            passed = passed and all(
                host.run(f'sleep 1; for job in "${{started[@]}}"; do {ended_well}; done') for host in hosts.values()
            )
        print(f"{page.name}: {len(steps)} commands, {'ok' if passed else 'FAILED'}", flush=True)
        if not passed or site.verbose:
            log.seek(0)
            print(*log.readlines()[-200:], sep="")
    for made in set(folder.iterdir()) - before - {folder / "target"}:
        shutil.rmtree(made) if made.is_dir() else made.unlink()
    return passed


def install_from_clone(work: Path) -> tuple[Path, Path]:
    """Gives the clone and its prefix. What was compiled for the last clone is kept, since Cargo knows what is stale."""
    clone, prefix, built = work / "clone", work / "prefix", work / "target"
    if (clone / "target").exists():
        (clone / "target").rename(built)
    for folder in clone, prefix:
        shutil.rmtree(folder, ignore_errors=True)
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    if built.exists():
        built.rename(clone / "target")
    environment = {name: value for name, value in os.environ.items() if name != "CARGO_TARGET_DIR"}
    for command in ["cargo", "fetch", "--locked"], ["scripts/install", str(prefix)]:
        subprocess.run(command, cwd=clone, env=environment, check=True)
    return clone, prefix


def install_from_build(work: Path, build: Path) -> tuple[Path, Path]:
    """Gives a folder that stands for the checkout, and a prefix with what is in `build`."""
    folder, prefix = work / "folder", work / "prefix"
    folder.mkdir()
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / "target").symlink_to(build.parent)
    for part in sorted((ROOT / "scripts" / "install.d").iterdir()):
        subprocess.run([part, build, prefix], check=True)
    return folder, prefix


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--built", metavar="FOLDER", type=Path, help="use this build of the workspace, and no clone")
    parser.add_argument("--verbose", action="store_true", help="print the commands' output for pages that pass too")
    parser.add_argument("pages", nargs="*", metavar="PAGE", help="a file name, such as tutorial.md")
    arguments = parser.parse_args()
    names = {page.name for page in PAGES}
    wanted = set(arguments.pages) or names - OTHER_TESTS
    if wanted - names:
        parser.error(f"there is no page {', '.join(wanted - names)}")
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.built:
            folder, prefix = install_from_build(Path(scratch), arguments.built.resolve())
        else:
            target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
            folder, prefix = install_from_clone(target / "manual")
        site = Site(folder, prefix, built=bool(arguments.built), verbose=arguments.verbose)
        results = [passes(page, site) for page in PAGES if page.name in wanted]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
