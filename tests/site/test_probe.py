"""`jobd check --probe` as a user would run it, where hosts really cache and really differ."""

import json
import re


def probe(site, *options, status, settings=None, **backend):
    daemon = site.daemon("ann", backends={"cluster": site.backend | backend}, **settings or {})
    daemon.write_config()
    done = daemon.jobd(
        "check", "--config", daemon.config, "--probe", "--json", *options, status=status
    )
    assert list(site.path("/home/ann").iterdir()) == []
    assert site.slurm("squeue", "--noheader") == ""
    return {each["subject"]: (each["ok"], each["message"]) for each in json.loads(done.stdout)}


def test_a_sound_site_passes_on_two_nodes(site):
    found = probe(site, "--nodes", 2, status=0, settle="10s", shared_locks=True)
    assert found["locks on cluster"] == (True, "they cross from node1 to this host")
    assert found["nodes on cluster"] == (True, "jobd learned every name: node1, node2")
    assert found["node states on cluster"] == (True, "node1 is up, node2 is up")
    assert found["jobs_dir on all nodes of cluster"] == (True, "shared with node1, node2")
    assert found["caching on cluster"][1].endswith("settle, 10s, is enough")


def test_each_fault_of_an_unsound_site_is_named(make_site):
    site = make_site(cache=6, locks=False)
    site.node2.run("mount", "-t", "tmpfs", "none", "/home", cwd="/")

    found = probe(site, "--nodes", 2, status=1, settle="2s", shared_locks=True)

    assert found["job on cluster"] == (True, "it ran on node1")
    ok, words = found["caching on cluster"]
    lags = [int(seconds) for seconds in re.findall(r"(\d+)s late", words)]
    assert (ok, 1 < max(lags) <= site.cache + 1) == (False, True), words
    assert f'settle is only 2s, so set settle = "{2 * max(lags)}s" or more' in words
    assert found["locks on cluster"][1].endswith("set shared_locks = false")
    assert found["jobs_dir on all nodes of cluster"][1].startswith("not shared with node2;")
