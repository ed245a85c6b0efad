import pytest

from tests.kernelwatch.site.browser import Tab


@pytest.fixture
def new_tab(browser):
    """Opens tabs on a site's folder or address. A console error or outside request fails."""
    tabs = []

    def make(site, **options):
        tabs.append(Tab(browser, site if isinstance(site, str) else f"{site.as_uri()}/", **options))
        return tabs[-1]

    yield make
    for tab in tabs:
        tab.context.close()
    assert [fault for tab in tabs for fault in tab.faults] == []
