"""The manual's links lead somewhere, and its commands are ones that `etch` accepts."""

import re
import shlex
from pathlib import Path

import pytest

from etch_flows.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A line of a code block, after any variables and before any comment. Words in capitals make a line a synopsis.
COMMAND = re.compile(r"^ *(?:\w+=\S+ +)*(?:\.venv/bin/)?etch +(?!.*\b(?:DATASET|STUDY)\b)(.+)$", re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page

        assert target.is_file()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page_once():
    listed = re.findall(r"^\| \[.+?\]\((docs/.+?)\)", PAGES[0].read_text(), re.MULTILINE)

    assert sorted(ROOT / path for path in listed) == PAGES[1:]


def test_commands_parse_as_typed():
    commands = [command for page in PAGES for command in COMMAND.findall(page.read_text())]

    assert commands
    for command in commands:
        app.parse_args(shlex.split(command, comments=True), exit_on_error=False)
