"""The page, in a real browser, over a real daemon."""

import json
import shlex

from jobd.wire.states import State
from tests.harness import LOCAL, until

MARKUP = "<img src=x onerror=document.title=1></td>\"'&amp;<script>document.title=2</script>"
RELAY = """until [ -e done ]; do
    cp attrs "$JOBD_ATTRS.new" && mv "$JOBD_ATTRS.new" "$JOBD_ATTRS"
    sleep 0.1
done"""


def publish(daemon, text):
    """Sets the attributes of jobs that run RELAY."""
    (daemon.root / "attrs.new").write_text(text)
    (daemon.root / "attrs.new").rename(daemon.root / "attrs")


def test_a_job_is_followed_from_start_to_end(daemon, serve, browser):
    url = serve(daemon).url
    browser.open(url)
    browser.sees("#backends h3", "herelocalup")
    browser.sees("#jobs", "None.")

    publish(daemon, "progress=25\n")
    daemon.submit(RELAY, name="render", cwd=str(daemon.root))
    browser.sees("#jobs td.progress", "25%")
    browser.sees("#counts a", "1running")
    browser.click("render", "#jobs")
    browser.sees("#job li", "progress=25")
    browser.evaluate("window.link = document.querySelector('td.name a'); link.focus()")

    publish(daemon, "progress=62,5%\n")
    browser.sees("#jobs td.progress", "62%")
    assert browser.evaluate("document.querySelector('#jobs progress').value") == 62.5
    assert browser.evaluate("document.activeElement === link")

    (daemon.root / "done").touch()
    browser.sees("#job li", "succeeded")
    browser.sees("#summary", "1 of 1 ended")
    moves = [text for text in browser.texts("#job li b") if text in set(State)]
    assert moves == daemon.states(1)
    assert browser.complaints() == []
    assert all(request["url"].startswith(url) for request in browser.requests())
    assert not any(request["headers"].get("Referer") for request in browser.requests())


def test_markup_stays_text(daemon, serve, browser):
    publish(daemon, f"progress={MARKUP}\nnote={MARKUP}\n")
    name = f"{MARKUP}\u202e"
    job = daemon.submit(RELAY, name=name, labels={"shot": MARKUP}, cwd=str(daemon.root))
    browser.open(f"{serve(daemon).url}#job={job}&state=<b>")
    for place in ("td.detail", "#job dd", "#job li"):
        browser.sees(place, f"note={MARKUP}")
    browser.sees("#job dd", f"shot={MARKUP}")
    for place in ("td.name", "#job h3"):
        browser.sees(place, f"{MARKUP}\\u202e")
    assert browser.texts("body img, body script, progress") == []
    assert browser.evaluate("document.title").startswith(f"Job {job} {MARKUP}\\u202e")
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert browser.complaints() == []


def test_an_unconfirmed_cancel_is_shown_with_its_reason(make_daemon, serve, browser):
    daemon = make_daemon(backends={"here": LOCAL | {"kill_grace": "1h"}}).start()
    ready, done = daemon.root / "ready", daemon.root / "done"
    waiting = f"until [ -e {shlex.quote(str(done))} ]; do sleep 0.1; done"
    job = daemon.submit(f"trap '' TERM; : >{shlex.quote(str(ready))}; {waiting}", name="stubborn")
    try:
        until(ready.exists)
        daemon.act(job, "cancel")
        browser.open(serve(daemon).url)
        browser.sees("#cancels td.name", "stubborn")
        reason = daemon.reach(job, reason="still-listed")["message"]
        browser.sees("#cancels td.reason", f"still-listed: {reason}")
        browser.sees("#backends", "1 unconfirmed")
    finally:
        done.touch()
    browser.sees("#counts a", "1cancelled")
    browser.shows("#cancels", [""])


def test_it_says_what_is_away_and_recovers(daemon, serve, browser):
    job, web = daemon.submit("true", name="patient", hold=True), serve(daemon)
    browser.open(f"{web.url}#job=99")
    browser.sees("#job", "there is no job 99")
    browser.click("patient")
    browser.sees("#job li", "held")

    daemon.kill()
    browser.sees(".stale #alerts", "The daemon is away")
    browser.sees("#pulse", "last updated")
    daemon.start()
    daemon.act(job, "release")
    browser.sees(".live #job li", "succeeded")
    assert browser.texts("#job li b").count("held") == 1
    assert browser.texts("#alerts") == [""]

    web.terminate()
    browser.sees(".stale #alerts", "jobd web does not answer")


def test_only_a_screenful_of_many_jobs_is_fetched(daemon, serve, browser):
    spec = {"command": ["true"], "hold": True, "array": "1-5000"}
    daemon.api("POST", "/v1/batches", {"jobs": [spec]})
    last = daemon.submit("sleep 600", name="latest")
    daemon.reach(last, state="running")
    browser.open(serve(daemon).url)
    assert browser.texts("td.id") == [str(job) for job in (last, *range(1, 50))]

    browser.click("5,000held")
    browser.click("next")
    browser.shows("td.id", range(51, 101))
    lists = [each["url"] for each in browser.requests() if "/jobs?" in each["url"]]
    assert max(int(url.rpartition("limit=")[2]) for url in lists) == 51


def test_backends_in_trouble_stand_out(make_daemon, serve, browser, tmp_path):
    for name in ("sbatch", "squeue", "scancel", "ssh"):
        (tmp_path / name).write_text("#!/bin/sh\necho 'no <b>controller' >&2; exit 1\n")
        (tmp_path / name).chmod(0o755)
    cluster = {"driver": "slurm", "bin_dir": tmp_path}
    far = {"driver": "slurm", "ssh": "login.invalid"}
    daemon = make_daemon(backends={"here": LOCAL, "cluster": cluster, "far": far})
    daemon.env["PATH"] = f"{tmp_path}:{daemon.env['PATH']}"
    daemon.start().api("POST", "/v1/backends/here/drain", {})
    browser.open(serve(daemon).url)
    browser.sees("#backends h3", "clusterslurmdown")
    browser.sees("#alerts", "no <b>controller")
    browser.sees("#backends .warning", "starts nothing")
    browser.sees("#backends .link", "SSH link to login.invalid is down")
    known = browser.evaluate("import('./states.js').then((states) => states.STATES)")
    assert sorted(known) == sorted(State)


def test_a_jobs_dir_without_its_stamp_shows_until_it_is_back(daemon, serve, browser):
    stamp = daemon.settings["jobs_dir"] / ".jobd"
    browser.open(serve(daemon).url)
    away = stamp.rename(daemon.root / "away")
    browser.sees("#alerts", "jobs_dir has been unusable for")
    away.rename(stamp)
    until(lambda: browser.texts("#alerts") == [""])


def test_nodes_caps_and_remote_links_are_drawn(farm, browser):
    """No backend here has these, so their fields are laid over the daemon's own answers."""
    job = farm.show(1) | {"nodes": [f"n{n}" for n in range(40)]}
    about = {"job": job, "command": "true", "history": {"events": [], "dropped": 0}}
    [backend] = farm.api("GET", "/v1/backends")
    backend["queue_caps"] = [{"user": "ann", "queue": "short", "account": None, "jobs": 1000}]
    links = [{"hosts": ["login1", "login2"], "host": host} for host in ("login2", None)]
    status = {"backends": [backend | {"link": link} for link in links]}
    browser.open(farm.url)
    text = browser.evaluate(f"""Promise.all([import('./panel.js'), import('./backends.js')])
        .then(([panel, backends]) => [
            panel.details({json.dumps(about)}, null, {{}}),
            backends.view({json.dumps(status)}, true),
        ].flat(9).map((part) => part?.textContent).join(' '))""")
    assert "nodesn0, n1, " in text
    assert "n31 and 8 more" in text
    assert "takes at most 1,000 of ann's jobs for queue short" in text
    assert "SSH link to login2 is up" in text
    assert "SSH link to login1 or login2 is down" in text


def test_a_backends_workers_can_be_listed(make_daemon, serve, browser):
    packed = {"driver": "workers", "on": "here", "worker": {"cpus": 2}, "max_workers": 3}
    daemon = make_daemon(backends={"packed": packed, "here": LOCAL}).start()
    job = daemon.submit("sleep 600", backend="packed")
    worker = daemon.reach(job, state="running")["worker"]
    browser.open(serve(daemon).url)
    browser.sees("#backends .workers", "1 of 3 workers on here, 1/2 CPUs in use")
    browser.shows("td.id", [job])
    browser.click("workers", "#backends")
    browser.shows("td.id", [worker])


def test_a_renamed_backends_jobs_are_still_counted(daemon, serve, browser):
    daemon.ended(daemon.submit("false"))
    daemon.stop()
    daemon.settings["backends"] = {"there": LOCAL}
    browser.open(serve(daemon.start()).url)
    browser.sees("#counts a", "1failed")
    browser.sees("#backends article", "hereformer1 failed")
    assert daemon.jobd("status").stdout.splitlines()[-1].split() == (
        ["here", "-", "former", "-", "1", "failed"]
    )
    assert [each["name"] for each in daemon.api("GET", "/v1/status")["backends"]] == ["there"]
    assert daemon.metrics()['jobd_jobs{backend="here",state="failed"}'] == 1


def test_an_abandoned_job_has_not_ended(make_daemon, serve, browser):
    daemon = make_daemon(backends={"here": LOCAL | {"kill_grace": "1h"}}).start()
    script = "trap '' TERM; : >ready; until [ -e done ]; do sleep 0.1; done"
    job = daemon.submit(script, cwd=str(daemon.root))
    try:
        until((daemon.root / "ready").exists)
        daemon.act(job, "cancel")
        daemon.act(job, "abandon")
        browser.open(f"{serve(daemon).url}#job={job}")
        browser.sees("#summary", "0 of 1 ended")
        browser.sees("#live article", "0 of 1 ended1 abandoned")
        browser.sees("#job .step", "it may still be running")
    finally:
        (daemon.root / "done").touch()
