"""Jobs that publish attributes and answer notices."""

from tests.harness import LOCAL, until

FOREVER = "while :; do sleep 0.05; done"


def on_slots(make_daemon, cpus, backend=None, **settings):
    return make_daemon(
        backends={"here": LOCAL | {"cpus": cpus} | (backend or {})}, **settings
    ).start()


def publishing(daemon, progress=0, on_notice="exit 75", **spec):
    """A running job whose trap is set. A later attempt succeeds at once."""
    script = f"""[ $JOBD_ATTEMPT = 1 ] || exit 0
        trap '{on_notice}' TERM
        echo progress={progress} >"$JOBD_ATTRS"
        {FOREVER}"""
    job = daemon.submit(script, **spec)
    daemon.reach(job, attrs={"progress": str(progress)})
    return job


def running(daemon, **spec):
    return daemon.reach(daemon.submit(FOREVER, **spec), state="running")["id"]


def attempts(daemon, job):
    return daemon.api("GET", f"/v1/jobs/{job}/attempts")


def noticed(daemon):
    events = daemon.api("GET", "/v1/events")["events"]
    return [e["job"] for e in events if (e["kind"], e["state"]) == ("state", "vacating")]


def eventually(daemon, job, state):
    until(lambda: state in daemon.states(job))
