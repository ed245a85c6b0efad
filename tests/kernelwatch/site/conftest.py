"""The sites are published once: made-up results with a known story, and real ones from an H100.

The tests that can share a tab do, so that each site loads Plotly at most once.
"""

import pytest

from tests.kernelwatch.site.browser import PHONE, Tab
from tests.kernelwatch.site.h100 import unpack
from tests.kernelwatch.site.published import build
from tests.kernelwatch.site.sample import COMMITS, MixedSample, Sample
from tests.kernelwatch.site.server import Server


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """On three machines. The A100 takes twice as long, and is two commits behind."""
    sample = Sample(tmp_path_factory.mktemp("site") / "a project")
    for index in range(3):
        sample.store(index, machine="old box", evidence=False)
    for index in (COMMITS - 4, COMMITS - 3):
        sample.store(index, machine="a100", gpu="A100", slowness=2)
    sample.publish()
    return sample


@pytest.fixture(scope="session")
def mixed(tmp_path_factory):
    """One commit slows three cases and breaks a fourth. The peer always fails at 256 tokens."""
    sample = MixedSample(tmp_path_factory.mktemp("mixed"))
    build(sample.root, sample.html)
    return sample


@pytest.fixture(scope="session")
def h100_root(tmp_path_factory):
    """Release 0.1.0's results for twelve commits, without their repository, and their site."""
    root = tmp_path_factory.mktemp("h100")
    unpack(root)
    build(root, root / "html")
    return root


@pytest.fixture(scope="session")
def h100_server(h100_root):
    server = Server(h100_root / "html")
    yield server
    server.close()


@pytest.fixture(scope="session")
def shared_tabs(browser):
    tabs = {}
    yield tabs
    for tab in tabs.values():
        tab.context.close()


def _shared(request, root, **options):
    tabs, name = request.getfixturevalue("shared_tabs"), request.fixturename
    if name not in tabs:
        tabs[name] = Tab(request.getfixturevalue("browser"), root, **options)
    tabs[name].faults.clear()
    # Coming from another page, a test starts at the top and with the usual folds.
    yield tabs[name].open("nowhere").use_plotly(False) if root else tabs[name]
    assert tabs[name].faults == []


@pytest.fixture
def tab(request, sample):
    """On the made-up site, opened from disk."""
    yield from _shared(request, f"{sample.html.as_uri()}/")


@pytest.fixture
def h100(request, h100_server):
    yield from _shared(request, h100_server.root)


@pytest.fixture
def phone(request, h100_server):
    yield from _shared(request, h100_server.root, **PHONE)


@pytest.fixture
def new_tab(request):
    """Gives a blank tab for a site's folder or address. A test has one at a time."""
    for tab in _shared(request, ""):

        def blank(site, tab=tab):
            tab.page.goto("about:blank")
            tab.root = site if isinstance(site, str) else f"{site.as_uri()}/"
            return tab

        yield blank
