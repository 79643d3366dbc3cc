"""A listener is woken by every event that its filter matches, and by few others."""

from concurrent.futures import ThreadPoolExecutor

from jobd.control.listeners import Listener
from jobd.wire.spec import Selector

MATCHING = (
    "ids=2-9", "label=a=b", "name=wanted", "name=wan*", "state=held", "backend=here", "user=bob",
    "account=physics", "since=1h", "label=a=b&state=held&state=failed",
)  # fmt: skip


def test_every_kind_of_filter_hears_of_its_job(daemon):
    daemon.ended(daemon.submit("true"))
    after = daemon.api("GET", "/v1/status")["last_event"]
    with ThreadPoolExecutor(len(MATCHING)) as pool:
        pages = pool.map(
            lambda q: daemon.api("GET", f"/v1/events?after={after}&wait=300&{q}"), MATCHING
        )
        for _ in range(3):  # Others come and go meanwhile, with a commit each.
            daemon.api("POST", "/v1/backends/here/drain")
        terms = {"name": "wanted", "labels": {"a": "b"}, "for_user": "bob", "account": "physics"}
        job = daemon.submit("true", hold=True, **terms)
        assert [[each["job"] for each in page["events"]] for page in pages] == [[job]] * len(
            MATCHING
        )


def test_a_listener_is_left_alone_by_events_that_cannot_match():
    topics, jobs = {("owner", 7), ("state", "held"), ("label", ("a", "b")), ("name", "x")}, [5]
    assert Listener(Selector(ids="1-9", labels={"a": "b"}, state=("held",)), 7).may_care(
        topics, jobs
    )
    for selector, owner in (
        (Selector(ids="6-9"), None),
        (Selector(labels={"a": "c"}), None),
        (Selector(state=("failed",)), None),
        (Selector(name="y"), None),
        (Selector(), 8),
        (None, None),
    ):
        assert not Listener(selector, owner).may_care(topics, jobs)
