"""Hosts that cache the shared file system."""

from tests.harness import until


def test_nothing_that_a_job_says_waits_for_a_cache(make_site):
    site = make_site(cache=3600)  # So whatever needs a cache to expire never comes.
    daemon = site.daemon("ann").start()

    done = daemon.jobd("run", "--", "sh", "-c", "echo hello; echo oops >&2")
    assert (done.stdout, done.stderr) == ("hello\n", "oops\n")

    site.login.sh("echo an earlier and longer run >old; ! test -e new", user="ann")
    for name in ("old", "new"):
        assert daemon.jobd("run", "--stdout", name, "echo", name).stdout == f"{name}\n"

    rank = 'sleep "$SLURM_NODEID"; hostname >>ranks'
    ranks = daemon.jobd("run", "--nodes", 2, "--stdout", "ranks", "--", "srun", "sh", "-c", rank)
    assert len(set(ranks.stdout.split())) == 2

    # Both hosts look for the markers and the attributes before those are there.
    script = """
        trap 'echo last=words >"$JOBD_ATTRS.new"; mv "$JOBD_ATTRS.new" "$JOBD_ATTRS"
              echo no licence >"$JOBD_DIR/.FAILED"; exit' USR1
        echo last=none >"$JOBD_ATTRS"; echo ready; sleep 600 & wait"""
    job = daemon.submit(script)
    until(lambda: daemon.logs(job) == "ready\n")
    daemon.jobd("signal", "USR1", job)
    view = daemon.ended(job)
    assert (view["message"], view["attrs"]) == ("no licence", {"last": "words"})

    job = daemon.submit("trap 'echo saved; exit 75' TERM; echo ready; sleep 600 & wait")
    until(lambda: daemon.logs(job) == "ready\n")
    daemon.jobd("vacate", "--grace", "1h", job)
    daemon.reach(job, state="waiting", attempt=2)
    assert daemon.jobd("logs", "--attempt", 1, job).stdout == "ready\nsaved\n"


def test_a_dependent_job_and_a_retry_see_what_was_written_on_another_node(make_site):
    site = make_site(cache=5)
    daemon = site.daemon("ann").start()
    site.login.sh("echo old >retried; echo old >followed", user="ann")
    # None of these lists the folder, which would refresh what its node knows of it.
    wait = "echo ready; until [ -e /mnt/gate ]; do sleep 0.05; done"
    write = "echo new >{0}.made; echo new >{0}.draft; mv {0}.draft {0}"
    read = "cat {0}.made {0}"
    here = {"cwd": "/home/ann"}
    retried = daemon.submit(
        f'[ "$JOBD_ATTEMPT" = 1 ] || exec {read}; {wait}; {write}; exit 1'.format("retried"),
        retries=1, retry_delay="0s", retry_elsewhere=True, **here,
    )  # fmt: skip
    followed = daemon.submit(f"{wait}; {write}".format("followed"), **here)
    until(lambda: daemon.logs(retried) == daemon.logs(followed) == "ready\n")
    other = next(node for node in site.nodes if node.name != daemon.show(followed)["host"])
    dependent = daemon.submit(
        read.format("followed"), after=str(followed), native=[f"--nodelist={other}"], **here
    )

    look = "cat retried followed; ! test -e retried.made; ! test -e followed.made"
    for node in site.nodes:
        node.sh(look, user="ann")
    site.login.path("/mnt/gate").touch()
    daemon.reach(followed, state="succeeded")
    assert "every node sees what the jobs before it wrote" in daemon.show(dependent)["message"]
    daemon.kill()
    daemon.start()

    for job in (retried, dependent):
        assert (daemon.ended(job)["state"], daemon.logs(job)) == ("succeeded", "new\nnew\n")


def test_results_are_found_and_collected_past_a_cache(make_site):
    site = make_site(cache=3600)
    daemon = site.daemon(
        "ann", cache_time="2s"
    ).start()  # For so long it looks for what is missing.
    site.login.sh("echo old >stale; echo old >rewritten; ! test -e out/new", user="ann")
    home = {"cwd": "/home/ann"}
    jobs = [
        daemon.submit("echo new >rewritten", creates=["rewritten"], **home),
        daemon.submit("mkdir out; echo new >out/new", creates=["out/new"], **home),
        daemon.submit("mkdir d; seq 99999 >d/f", creates=["d/*"], collect_to="/home/ann/got"),
        daemon.submit("true", creates=["stale"], **home),
    ]
    assert [daemon.ended(job)["reason"] for job in jobs] == [None, None, None, "missing-output"]
    site.login.sh("seq 99999 | cmp - got/d/f", user="ann")
