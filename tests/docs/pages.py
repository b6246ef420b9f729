"""The manual's pages, and their fenced blocks."""

import re
from typing import NamedTuple

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_FENCED = re.compile(r"^( *)```(\w*) *(\S*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    # What follows the language: `setup`, `cluster`, a file's name, or nothing.
    tag: str
    text: str


def blocks(page):
    return [Block(*found[1:]) for found in _FENCED.findall(page.read_text("utf-8"))]


def prose(page):
    return _FENCED.sub("", page.read_text("utf-8"))
