"""The README and the pages under docs/, parsed as a Markdown viewer would."""

import os
import re
import sys
from functools import cache
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# As with the virtual environment activated.
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def each(pages=PAGES):
    return pytest.mark.parametrize(
        "page", pages, ids=lambda page: page.relative_to(ROOT).as_posix()
    )


def each_with(language):
    return each([page for page in PAGES if blocks(page, language)])


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def blocks(page, language):
    return [t.content for t in tokens(page) if t.type == "fence" and t.info == language]


def inline(page, *kinds):
    return [child for t in tokens(page) for child in t.children or () if child.type in kinds]


def anchors(page):
    """As GitHub names them."""
    found = tokens(page)
    titles = [found[n + 1].children for n, t in enumerate(found) if t.type == "heading_open"]
    texts = ["".join(child.content for child in title) for title in titles]
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}
