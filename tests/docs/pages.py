"""The project's pages, and their code blocks."""

import re
from typing import NamedTuple

from kit import ROOT

PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
FENCED = re.compile(r"^(?:<!-- not run: ([^\n]+) -->\n)?```(\w*)\n(.*?)^```$", re.M | re.S)


class Block(NamedTuple):
    why_not_run: str
    language: str
    code: str


def blocks(page):
    return [Block(*groups) for groups in FENCED.findall(PAGES[page])]


def code_to_run(language):
    """For each page that has any, its blocks in order. A block may use what earlier ones made."""
    found = {
        page: "".join(b.code for b in blocks(page) if b.language == language and not b.why_not_run)
        for page in PAGES
    }
    return {page: code for page, code in found.items() if code}
