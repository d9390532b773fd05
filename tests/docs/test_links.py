"""All that the pages point to exists: files, headings and make targets."""

import re
import subprocess

import pytest
from pages import FENCED, PAGES, blocks

from kit import ROOT

each_page = pytest.mark.parametrize("page", PAGES)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", path.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / file if file else ROOT / page
        assert path.exists(), file
        assert not anchor or anchor in anchors(path), f"{file}#{anchor}"


def test_the_readme_or_the_maintainers_page_lists_every_page():
    def index_of(page):
        return PAGES["CONTRIBUTING.md" if "internals" in page else "README.md"]

    assert [page for page in PAGES if f"]({page})" not in index_of(page)] == ["README.md"]


@each_page
def test_every_block_is_in_a_language_that_is_run_or_is_text(page):
    assert 2 * len(blocks(page)) == PAGES[page].count("```")
    assert {block.language for block in blocks(page) if not block.why_not_run} <= {
        "sh",
        "python",
        "c",
        "text",
    }


def test_make_targets():
    named = {name for text in PAGES.values() for name in re.findall(r"`make ([a-z-]+)", text)}
    # With -q and a target that is up to date, make prints its rules and runs none.
    rules = subprocess.run(["make", "-pq", "LICENSE"], cwd=ROOT, capture_output=True, text=True)
    assert named and named <= set(re.findall(r"^([a-z-]+):", rules.stdout, re.M))


@each_page
def test_source_files(page):
    known = [path.as_posix() for path in ROOT.glob("[!.]*/**/*.*") if "build" not in path.parts]
    for name in re.findall(r"`([\w./]+\.(?:c|h|py|cmake|mk))`", PAGES[page]):
        assert any(path.endswith(f"/{name}") for path in known), name
