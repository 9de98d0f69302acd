#!/usr/bin/env python3
"""Checks that the manual's links and the architecture's paths lead somewhere, and that the README lists every page."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
ARCHITECTURE = ROOT / "docs" / "internals" / "architecture.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def faults() -> Iterator[str]:
    for page in PAGES:
        for link in re.findall(r"]\((?!https?:)([^)]+)\)", prose(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield f"{page.name}: {link} leads nowhere"
        if page != README and f"({page.relative_to(ROOT)})" not in README.read_text():
            yield f"the README does not list {page.name}"
    # The walk-through's paths are under lib/, and leave out src/.
    walk = ARCHITECTURE.read_text().split("leave out `src/`")[1]
    for crate, path in re.findall(r"`(\w+)/([\w/.]+)`", walk):
        if not (ROOT / "lib" / crate / "src" / path).exists():
            yield f"{ARCHITECTURE.name}: there is no lib/{crate}/src/{path}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)
