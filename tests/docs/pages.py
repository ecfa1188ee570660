"""Reads the manual's pages: their headings, prose and fenced blocks."""

import re
import textwrap
from dataclasses import dataclass

from tests.support.hosts import ROOT

PAGES = [
    it for where in ("*.md", "docs/**/*.md", "examples/*.md") for it in sorted(ROOT.glob(where))
]

_FENCE = re.compile(r"(?ms)^ *```(\w*)[^\n]*\n(.*?)^ *```$")
_HEADING = re.compile(r"(?m)^#+ (.*)")


@dataclass(frozen=True)
class Block:
    page: str
    heading: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def file(self):
        """The name in a first line such as `# bank.py`, if there is one."""
        named = re.match(r"# (\w+\.(?:py|toml))\n", self.text)
        return named and named[1]


def text_of(name):
    return (ROOT / ("README.md" if name == "README" else f"docs/{name}.md")).read_text()


def prose(text):
    return _FENCE.sub("", text)


def anchors(text):
    """As GitHub makes them."""
    titles = _HEADING.findall(prose(text))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def blocks(language=None, page=None):
    return [it for it in _ALL if language in (None, it.language) and page in (None, it.page)]


def _read(page):
    text = page.read_text()
    for fence in _FENCE.finditer(text):
        before = text[: fence.start()]
        heading = _HEADING.findall(prose(before))[-1]
        line = before.count("\n") + 2
        yield Block(page.stem, heading, line, fence[1], textwrap.dedent(fence[2]))


_ALL = [block for page in PAGES for block in _read(page)]
