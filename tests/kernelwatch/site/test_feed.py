"""The feed, held to the requirements of RFC 4287."""

import re
from collections import Counter
from datetime import datetime
from urllib.parse import urljoin, urlsplit
from xml.etree import ElementTree

import pytest

from kernelwatch.cli import main
from tests.kernelwatch.site import h100 as truth
from tests.kernelwatch.site.published import build
from tests.kernelwatch.site.sample import MARKUP, SLOWER_FROM, Sample

pytestmark = pytest.mark.xdist_group("site")

ATOM = "{http://www.w3.org/2005/Atom}"


def checked(element):
    """The children of a feed or an entry, by tag, once sections 4.1.1 and 4.1.2 are met."""
    tags = Counter(child.tag.removeprefix(ATOM) for child in element)
    assert tags["id"] == tags["title"] == tags["updated"] == 1 and tags["content"] <= 1
    assert all(child.tag.startswith(ATOM) for child in element.iter())
    texts = {child.tag.removeprefix(ATOM): child.text for child in element}
    assert re.fullmatch(r"urn:uuid:[0-9a-f-]{36}", texts["id"])
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", texts["updated"])
    (link,) = (e.get("href") for e in element.findall(f"{ATOM}link") if e.get("rel") == "alternate")
    assert not re.search(r'[\s<>"]', link)
    return {**texts, "link": link}


def entries_of(html):
    """By commit and event."""
    feed = ElementTree.parse(html / "feed.xml").getroot()
    assert feed.tag == f"{ATOM}feed" and feed.findtext(f"{ATOM}author/{ATOM}name")
    # Entries come after all of the feed's own elements.
    are_entries = [child.tag == f"{ATOM}entry" for child in feed]
    assert are_entries == sorted(are_entries)
    updated, entries = checked(feed)["updated"], {}
    for element in feed.findall(f"{ATOM}entry"):
        entry = checked(element)
        assert entry["updated"] <= updated
        commit = re.search(r"commit=(\w{8})", entry["link"])[1]
        entries[commit, element.find(f"{ATOM}category").get("term")] = entry
    assert len({entry["id"] for entry in entries.values()}) == sum(are_entries)
    return entries


def test_it_tells_of_confirmed_regressions_and_keeps_its_ids(h100, h100_root, tmp_path):
    entries = entries_of(h100_root / "html")
    opened = (truth.TRITON_SLOWER, truth.CUDA_SLOWER, truth.WRONG)
    assert set(entries) == {*((each, "opened") for each in opened), (truth.WRONG, "fixed")}
    entry = entries[truth.CUDA_SLOWER, "opened"]
    assert "2 cases" in entry["title"] and "+31.3%" in entry["title"]
    assert "Cause: registers 64 -> 32, now spills 144 B" in entry["content"]

    address = h100.page.evaluate("() => document.querySelector('link[rel=alternate]').href")
    assert address == f"{h100.root}feed.xml" and h100.page.is_visible("footer a[href='feed.xml']")
    assert h100.visit(urljoin(address, entry["link"])).text(".headline").startswith("+31.3%")

    until_the_failure = frozenset(truth.commits(h100_root)[: truth.WRONG_AT + 1])
    build(h100_root, tmp_path / "html", charts=False, commits=until_the_failure)
    earlier = entries_of(tmp_path / "html")
    assert (truth.WRONG, "fixed") not in earlier and (truth.WRONG, "opened") in earlier
    for key, entry in earlier.items():
        assert (entry["id"], entry["updated"]) == (entries[key]["id"], entries[key]["updated"])


def test_an_acceptance_is_an_event_and_its_note_stays_text(tmp_path, monkeypatch):
    sample = Sample(tmp_path, story=range(SLOWER_FROM - 2, SLOWER_FROM + 2))
    commit = sample.hashes[SLOWER_FROM][:8]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNELWATCH_SITE_URL", "https://example.org/toy")
    note = f"{MARKUP} ]]> \x1b[31m \udcff"
    assert main(["triage", commit, "accept", "--bench", "1024", "--note", note]) == 0
    build(tmp_path, sample.html, charts=False)
    entries = entries_of(sample.html)
    assert list(entries) == [(commit, "accepted"), (commit, "opened")]
    accepted, opened = entries.values()
    assert "1 of 3 cases" in accepted["title"] and accepted["title"].endswith(f"Unroll {MARKUP}")
    assert f"Note: {MARKUP} ]]> \ufffd[31m " in accepted["content"]
    assert datetime.fromisoformat(accepted["updated"]) > datetime.fromisoformat(opened["updated"])
    assert urlsplit(opened["link"])[:3] == ("https", "example.org", "/toy/index.html")


def test_failures_and_slowdowns_are_counted_apart(mixed):
    (entry,) = entries_of(mixed.html).values()
    assert re.search(r": 1 case failing and 3 cases worse \(worst: \+25\.\d%\) at", entry["title"])
    assert "Cause: wrong result" in entry["content"] and "registers 64 -> 168" in entry["content"]


def test_a_site_without_regressions_has_an_empty_feed(tmp_path):
    (tmp_path / "results").mkdir()
    build(tmp_path, tmp_path / "html", charts=False)
    assert entries_of(tmp_path / "html") == {}
