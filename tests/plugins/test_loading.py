"""Finding a plugin, and what is said of one that cannot be used."""

import sys

import anyio
import pytest

from jobd.config import ConfigError
from jobd.drivers.contract import DriverError, Unsupported
from tests.plugins.support import EXAMPLES, connector, driver_for, miniq, variant

pytestmark = pytest.mark.anyio


def install(folder, name, target):
    """What pip leaves on the path for a distribution with one entry point."""
    info = folder / "site_drivers-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: site-drivers\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[jobd.drivers]\n{name} = {target}\n")


def test_a_driver_from_an_entry_point_runs_jobs(make_daemon, tmp_path):
    package = tmp_path / "site-packages" / "site_drivers"
    package.mkdir(parents=True)
    variant(package, "queue")
    (package / "__init__.py").touch()
    install(package.parent, "ours", "site_drivers.queue:Variant")
    daemon = make_daemon(backends={"site": miniq(tmp_path, driver="ours")})
    daemon.env["PYTHONPATH"] = str(package.parent)
    daemon.start()
    assert daemon.ended(daemon.submit("true"))["state"] == "succeeded"


def test_a_built_in_name_cannot_be_taken(tmp_path, monkeypatch):
    variant(tmp_path, "slurm")
    with pytest.raises(ConfigError, match=r"slurm\.py\) has a built-in driver's name; rename it"):
        driver_for({"driver": "slurm"}, tmp_path)
    install(tmp_path, "local", "ours:Local")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ConfigError, match=r"\(ours:Local\) has a built-in driver's name"):
        driver_for({"driver": "local"}, tmp_path)


def test_a_name_that_nothing_has_is_a_mistake_in_the_configuration(tmp_path):
    with pytest.raises(ConfigError, match=r"no minq\.py in .*; did you mean 'miniq'"):
        driver_for({"driver": "minq"}, tmp_path, tmp_path / "absent", EXAMPLES)


async def test_the_first_folder_wins_and_its_code_runs_elsewhere(tmp_path):
    (tmp_path / "beside.py").write_text("WORD = 'ours'")
    body = "async def version(self): print('noise'); return beside.WORD"
    variant(tmp_path, "miniq", body, top="import beside")
    driver = driver_for(miniq(tmp_path), tmp_path, tmp_path, EXAMPLES)
    assert await driver.check() == f"ours, from plugin miniq ({tmp_path}/miniq.py)"
    assert "beside" not in sys.modules
    with pytest.raises(Unsupported, match=r"backend site \(miniq\) cannot list nodes"):
        await driver.nodes()


async def complaint(call):
    with pytest.raises(DriverError) as raised:
        await call()
    return str(raised.value)


@pytest.mark.parametrize(
    ("changes", "settings", "words"),
    [
        ({"body": "api_version = 2"}, {}, "written for API version 2, and this jobd has 1"),
        ({"body": "api_version = None"}, {}, "Variant must set api_version = 1"),
        ({"top": "class Other(Miniq): pass"}, {}, "one subclass of Driver, and has Other and Var"),
        ({"top": "__import__('Logger')"}, {}, "No module named 'Logger' (miniq.py, line "),
        ({"top": "os._exit(7)"}, {}, "its process exited with status 7 during loading it"),
        ({}, {"spol": "/"}, "[backends.site] unknown key 'spol'; did you mean 'spool'?"),
        ({"body": "capabilities = plugin.Capabilities(slots=2)"}, {}, "the capability `slots`"),
        (
            {
                "top": "class Hasty(MiniqSettings, frozen=True, kw_only=True): max_active: int = 1",
                "body": "Settings = Hasty",
            },
            {},
            "it changes the default of max_active",
        ),
    ],
    ids=["newer", "unversioned", "two", "gria-only", "exit", "settings", "slots", "default"],
)
async def test_a_plugin_that_cannot_load_says_why(tmp_path, changes, settings, words):
    variant(tmp_path, "miniq", **changes)
    said = await complaint(driver_for(miniq(tmp_path, **settings), tmp_path).check)
    assert said.startswith(f"plugin miniq ({tmp_path}/miniq.py): ")
    assert words in said


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ("plugin.Listing({1: 'gone'})", "observe gave a bad answer: Expected `object`, got `str`"),
        (
            "plugin.Listing({1: plugin.Gone(plugin.Outcome(plugin.Ending.FAILED, signal=2**70))})",
            "observe gave a number that is too large",
        ),
        ("os.abort()", "died of signal 6 (Aborted) during observe"),
    ],
    ids=["type", "number", "abort"],
)
async def test_a_bad_listing_never_reaches_the_supervisor(tmp_path, answer, words):
    variant(tmp_path, "miniq", f"async def observe(self, attempts): return {answer}")
    assert words in await complaint(lambda: driver_for(miniq(tmp_path), tmp_path).observe([]))


async def test_a_connector_for_a_newer_api_is_refused(tmp_path):
    driver = driver_for(connector(tmp_path, "MIN_API_VERSION = 2"), tmp_path)
    assert "its MIN_API_VERSION is 2, and this jobd has 1" in await complaint(driver.check)


async def test_every_kind_of_hang_is_ended(tmp_path):
    variant(tmp_path, "importing", top="import time; time.sleep(1e6)")
    variant(tmp_path, "spinning", "async def version(self):\n    while True: pass")
    variant(tmp_path, "waiting", "async def version(self): await __import__('anyio').sleep(1e6)")
    connector(tmp_path, "time.sleep(1e6)")
    said = {}

    async def check(name):
        driver = driver_for({"driver": name, "command_timeout": "0.2s"}, tmp_path)
        said[name] = (await complaint(driver.check)).partition("): ")[2]

    async with anyio.create_task_group() as tasks:
        for name in ("importing", "spinning", "waiting", "Mini"):
            tasks.start_soon(check, name)
    assert said["importing"].startswith("loading it did not end within 5.2s")
    assert said["spinning"] == said["waiting"] == "check did not end within 6s"
    assert "did not end within" in said["Mini"]
