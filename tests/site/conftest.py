from contextlib import ExitStack

import pytest

from tests.site.bed import Site

_SITES = pytest.StashKey[list]()


@pytest.fixture
def make_site(request):
    """Boots sites with the settings that `Site` takes, and removes them after the test."""
    sites = request.node.stash[_SITES] = []
    with ExitStack() as stack:

        def make(**settings):
            sites.append(stack.enter_context(Site(**settings)))
            return sites[-1]

        yield make


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A failure's report shows the logs, since they go with the site."""
    report = yield
    if report.failed and call.when == "call":
        for site in item.stash.get(_SITES, []):
            report.sections += [item for item in site.logs().items() if "mfs" not in item[0]]
    return report
