"""Every page is listed, its links lead somewhere, and its settings and job specs are accepted."""

import os
import re
import tomllib

import pytest

from jobd.cli.spec_files import read_specs
from jobd.config import Config
from jobd.daemon import settings
from jobd.wire.decoding import convert
from jobd.wire.spec import Spec
from jobd.wire.states import Reason, State
from tests.manual.pages import PAGES, ROOT, blocks, prose_of, text_of


def numbered(examples_of):
    return [
        pytest.param(text, id=f"{page}-{number}")
        for page in PAGES
        for number, text in enumerate(examples_of(page), 1)
    ]


def configurations(page):
    """All of its TOML but a plugin's own pyproject.toml."""
    return [text for text in blocks(page, "toml") if not text.startswith("[project")]


def spec_files(page):
    return re.findall(r"(?ms)\.jsonl? +<<'END'\n(.*?)^END$", "".join(blocks(page, "sh")))


def load(text, folder):
    """Loads a configuration as the daemon does, with the plugins and applications that it names."""
    tables = tomllib.loads(text)
    (folder / "startJob").touch(0o755)
    for application in tables.get("applications", {}).values():
        text = text.replace(application["dir"], str(folder))
    plugins = ROOT / "examples/plugins"
    for named in tables.get("plugin_dirs", ()):
        text = text.replace(f'"{named}"', f'"{plugins}", "{plugins / "gria"}"')
    (folder / "config.toml").write_text(text)
    return settings.load(str(folder / "config.toml"))


@pytest.mark.parametrize("text", numbered(configurations))
def test_a_configuration_loads(text, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)  # Some are for the system service.
    # A line that starts with a bare # is a setting that is switched off.
    for variant in {text, re.sub(r"(?m)^#(?=[\w\[])", "", text)}:
        named = tomllib.loads(variant).get("backends", ["local"])
        assert list(load(variant, tmp_path).backends) == list(named)


def test_a_key_that_the_driver_lacks_would_be_noticed(tmp_path):
    with pytest.raises(settings.StartError, match="gpu_resource"):
        load('[backends.cluster]\ndriver = "slurm"\ngpu_resource = "gpu"\n', tmp_path)


@pytest.mark.parametrize("text", numbered(spec_files))
def test_a_file_of_job_specs_is_read(text, tmp_path):
    (tmp_path / "jobs.jsonl").write_text(text)
    specs = [convert(spec, Spec) for _, spec in read_specs(str(tmp_path / "jobs.jsonl"))]
    assert all(spec.command or spec.script for spec in specs)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    broken = []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        path = (ROOT / page).parent / target if target else ROOT / page
        if not path.exists() or (anchor and anchor not in anchors(path)):
            broken.append(f"{target}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page).lower())
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = text_of("README.md")
    assert [page for page in PAGES[1:] if f"]({page})" not in readme] == []


def test_every_state_reason_and_table_is_explained():
    states, keys = text_of("docs/states.md"), text_of("docs/configuration.md")
    assert [word for word in (*State, *Reason) if f"`{word}`" not in states] == []
    assert [key for key in Config.__struct_fields__ if not re.search(rf"`\[*{key}", keys)] == []
