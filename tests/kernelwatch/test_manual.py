"""The manual's links lead somewhere, its examples work, and its reference is complete."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import fields
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from kernelwatch.cli import main
from kernelwatch.config.settings import load_settings
from kernelwatch.model.record import Record
from kernelwatch.model.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def without_fenced_code(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors(page):
    """As GitHub derives them from the headings. It numbers a heading that is repeated."""
    seen = Counter()
    for heading in re.findall(r"^#{1,6} +(.+?) *$", without_fenced_code(page), re.M):
        text = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", heading)
        anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", without_fenced_code(page))
    for link in re.findall(r"\]\(([^)\s]+)[^)]*\)", prose):
        parts = urlsplit(link)
        if parts.scheme or parts.netloc:
            continue
        target = page.parent / unquote(parts.path) if parts.path else page
        if not target.exists() or (parts.fragment and parts.fragment not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_the_pages_that_code_and_workflows_name_exist():
    files = (
        p for top in ("src", "scripts", "benchmarks", ".github") for p in (ROOT / top).rglob("*")
    )
    texts = (
        p.read_text(encoding="utf-8") for p in files if p.suffix in (".py", ".js", ".yml", ".txt")
    )
    named = {name for text in texts for name in re.findall(r"docs/[\w/-]+\.md", text)}
    assert named and [name for name in named if not (ROOT / name).is_file()] == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    (tmp_path / "other.md").write_text("## 1. The `asv run` table\n```sh\n# comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n# Top\n"
        "[a](#top) [b](#top-1) [c](other.md#1-the-asv-run-table) [d](https://example.com/x.md)\n"
        "`table[key](argument)` [e](#bottom) [over two\nlines](gone.md) [f](other.md#comment)\n"
    )
    assert list(broken_links(page)) == ["#bottom", "gone.md", "other.md#comment"]


def commands_shown():
    """By command, the flags that any block of code gives it, on further indented lines too."""
    flags = defaultdict(set, {"": {"--version"}})
    shown = r"^(?:\$ | {4})?kernelwatch ((?:results )?[a-z-]+)(.*(?:\n {5,}[-\[].*)*)"
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for block in re.findall(r"^```.*?^```$|^ {4}[^\n]*", text, re.M | re.S):
            for command, rest in re.findall(shown, block, re.M):
                unquoted = re.sub(r'".*?"', "", rest)
                flags[command].update(re.findall(r"(?<![\w-])--[a-z][\w-]*", unquoted))
    return flags


@pytest.mark.parametrize(("command", "flags"), commands_shown().items(), ids=commands_shown())
def test_a_command_has_the_flags_that_are_shown_and_refuses_others(command, flags, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main([*command.split(), "--help"])
    assert flags <= set(re.findall(r"[\w-]+", capsys.readouterr().out))
    with pytest.raises(SystemExit, match=r"^2$"):
        main([*command.split(), "--no-such-flag"])


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.M | re.S)


@pytest.mark.parametrize("page", ["benchmarks.md", "reference.md"])
def test_the_settings_that_are_shown_are_valid(page):
    config = json.loads("{" + blocks(page, "json")[0] + "}")
    assert load_settings(config).packages == ["mykernels"]


def test_the_class_that_is_shown_passes_its_check():
    exec(*blocks("benchmarks.md", "python"), suite := {})
    case = suite["Softmax"]()
    case.setup(128)
    case.time_forward(128)
    case.check()
    assert case.bytes_moved == case.x.nbytes + case.y.nbytes


def test_the_reference_has_every_setting_and_every_key_of_the_evidence():
    text = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", text, re.M))
    names = [each.name for each in (*fields(Settings), *fields(Record))]
    assert [name for name in names if f"`{name}`" not in first_cells] == []
