#!/usr/bin/env python3
"""Draws the plots of docs/performance.md from the page's own tables, so that no figure is kept twice.

A section that shows a plot gets one bar for each cell of the form `0.93 (≥ 1.25)`: a figure, and its target.
Matplotlib is fetched once into target/plots. With --check, nothing is fetched or drawn, and it is a failure if a
plot is stale, or if a cell is marked as missed when it is not, or the reverse.
"""

import argparse
import hashlib
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MATPLOTLIB = "matplotlib==3.10.*"
JUDGED = re.compile(r"(?P<figure>\d[\d,.]*)[^(]*\((?P<relation>[≥≤]) (?P<target>\d[\d,.]*)[^)]*\)")
PLOT = re.compile(r"!\[[^]]*]\(([^)]+\.svg)\)")
# Wider margins are drawn at this length, so that the narrow ones stay legible.
WIDEST = 8.0


@dataclass(frozen=True)
class Bar:
    label: str
    text: str
    margin: float
    """How many times better than its target the figure is."""


def bar(label: str, cell: str) -> Bar | None:
    judged = JUDGED.search(cell)
    if not judged:
        return None
    figure, target = (float(judged[part].replace(",", "")) for part in ("figure", "target"))
    better, worse = (figure, target) if judged["relation"] == "≥" else (target, figure)
    if (better < worse) != ("missed" in cell):
        sys.exit(f"{label}: {cell!r} has the wrong verdict")
    return Bar(label.replace("`", ""), judged[0], min(better / worse, WIDEST) if worse else WIDEST)


def bars(section: str) -> Iterator[Bar]:
    for table in re.findall(r"(?:^\|.*\n)+", section, re.MULTILINE):
        heads, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines())
        for row in rows:
            several = sum(bool(JUDGED.search(cell)) for cell in row) > 1
            for head, cell in zip(heads, row, strict=True):
                if found := bar(f"{row[0]}, {head.lower()}" if several else row[0], cell):
                    yield found


def draw(path: Path, rows: list[Bar], digest: str) -> None:
    cache = ROOT / "target" / "plots"
    if not (cache / "matplotlib").is_dir():
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", cache, MATPLOTLIB], check=True)
    sys.path.insert(0, str(cache))
    import matplotlib
    from matplotlib.figure import Figure

    # Text stays text, and the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": digest, "font.size": 9})
    figure = Figure(figsize=(9, 0.7 + 0.22 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = ["#3b7fb6" if row.margin >= 1 else "#d95f02" for row in rows]
    axes.barh(range(len(rows)), [row.margin - 1 for row in rows], left=1, height=0.7, color=colours)
    for place, row in enumerate(rows):
        axes.text(max(row.margin, 1) * 1.03, place, row.text + (", missed" if row.margin < 1 else ""), va="center")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.set(xlim=(min(0.45, *(0.9 * row.margin for row in rows)), 2.5 * WIDEST), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xticks([0.5, 1, 2, 4, WIDEST], ["half as good", "target", "2× better", "4×", f"{WIDEST:g}× or more"])
    axes.set_yticks(range(len(rows)), [row.label for row in rows])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Identifier": digest})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    page = ROOT / "docs" / "performance.md"
    for section in re.split(r"^#+ ", page.read_text(encoding="utf-8"), flags=re.MULTILINE):
        rows = list(bars(section))
        for name in PLOT.findall(section):
            path = page.parent / name
            digest = hashlib.sha256(repr(rows).encode()).hexdigest()
            if not rows:
                sys.exit(f"the section that shows {name} has no figure with a target")
            if path.exists() and digest in path.read_text(encoding="utf-8"):
                continue
            if check:
                sys.exit(f"{path} does not show the figures of {page.name}; run bench/plots.py")
            draw(path, rows, digest)


if __name__ == "__main__":
    main()
