"""The manual's examples run, and its links and option names are real."""

import re
import shlex
from pathlib import Path

import pytest
import typer
from support import fairmap

from fairmap.auditing.registry import METRICS
from fairmap.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]


def blocks(page):
    return re.findall(r"^```(python|console)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", sorted(page for page in PAGES if blocks(page)), ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run(page, in_folder, request, capsys):
    if "load_adult" in "".join(code for _, code in blocks(page)):
        request.getfixturevalue("real_data")
    names = {}
    for language, code in blocks(page):
        files = set(in_folder.rglob("*"))
        if language == "python":
            exec(code, names)
            shown = capsys.readouterr().out
        else:
            lines = re.findall(r"^\$ fairmap (.*)", code.replace("\\\n", ""), re.MULTILINE)
            shown = "".join(fairmap(*shlex.split(line)).stdout for line in lines)
        assert shown.strip() or set(in_folder.rglob("*")) > files, (
            f"This neither printed nor wrote anything:\n{code}"
        )


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    links = [
        (page.parent / (file or page.name), anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text("utf-8"))
    ]
    assert links
    assert [path for path, _ in links if not path.exists()] == []
    assert [(path.name, anchor) for path, anchor in links if anchor and anchor not in anchors(path)] == []


def test_the_glossary_defines_every_figure():
    assert set(METRICS) <= set(re.findall(r"`(\w+)`", (ROOT / "docs/glossary.md").read_text("utf-8")))


def test_the_reference_lists_every_option():
    commands = typer.main.get_command(app).commands.values()
    options = {
        name
        for command in commands
        for option in command.params
        for name in option.opts
        if name.startswith("--")
    }
    assert (
        set(re.findall(r"--[a-z][a-z-]+", (ROOT / "docs/commands.md").read_text("utf-8"))) - {"--help"}
        == options
    )
