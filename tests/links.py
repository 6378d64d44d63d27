#!/usr/bin/env python3
"""Fails if a relative link in the manual leads to no file or heading."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors(page: Path) -> set[str]:
    """Returns the anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_broken(page: Path, link: str) -> bool:
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return not target.exists() or bool(anchor) and anchor not in anchors(target)


pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob(".github/*.md")]
broken = [
    f"{page.relative_to(ROOT)}: {link}"
    for page in pages
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", prose(page))
    if is_broken(page, link)
]
sys.exit("\n".join(broken) or None)
