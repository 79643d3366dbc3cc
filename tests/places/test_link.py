"""A real daemon, with Slurm behind a real sshd."""


def test_a_job_runs_there(sshd, make_remote_daemon):
    daemon = make_remote_daemon().start()
    job = daemon.submit("id -un; pwd; env")
    assert daemon.ended(job)["state"] == "succeeded", daemon.show(job)
    print(daemon.logs(job), daemon.log.read_text())
