"""A client that cannot tell at a glance that the daemon has its files, as in a container."""

import os

import pytest

import jobd
from jobd.client import sharing
from jobd.client.link import Link
from jobd.client.steps import run
from jobd.client.uploading import Input
from jobd.wire.errors import Code


@pytest.fixture
def client(shared, monkeypatch, tmp_path):
    """It has other mounts, and `jobs_dir` is not among them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sharing, "view_of_files", lambda: "other 1:1 mnt")
    monkeypatch.setattr(sharing, "_device_of_stamp", lambda _: None)
    return jobd.Client(shared.socket)


def test_a_common_directory_is_enough(client):
    assert run(sharing.of(client._link)) == "some"


def test_an_older_daemon_shares_everything(client, monkeypatch):
    def no_route(_):
        raise jobd.JobdError(Code.NOT_FOUND, "there is no route")

    monkeypatch.setattr(sharing, "_host", no_route)
    assert run(sharing.of(client._link)) == "all"


def test_what_a_program_gives_is_kept(client, monkeypatch, tmp_path, caplog):
    def not_there(link, paths):
        yield from ()
        return [""] * len(paths)

    monkeypatch.setattr(sharing, "_versions_there", not_there)
    monkeypatch.setattr(Input, "sources", lambda _: {})
    monkeypatch.setenv("MINE", "kept")
    (theirs := tmp_path / "theirs").write_text("input ")
    here = str(tmp_path)
    for spec, output in (
        (jobd.Spec(shell="echo $MINE", base_env=dict(os.environ)), "kept"),
        (jobd.Spec(shell="pwd", cwd=here, submit_dir=here), here),
        (jobd.Spec(shell="cat theirs", inputs=(str(theirs),)), "input"),
    ):
        (job := client.submit(spec)).wait()
        assert job.logs().decode().strip() == output
    assert caplog.text.count("JOBD_SHARED_FILES") == 1


def test_the_user_may_decide(client, monkeypatch):
    monkeypatch.setenv("JOBD_SHARED_FILES", "all")
    assert run(sharing.of(client._link)) == "all"
    monkeypatch.setenv("JOBD_SHARED_FILES", "yes")
    with pytest.raises(jobd.JobdError, match="all, some or none"):
        client.submit(jobd.Spec(shell="true"))


def test_a_further_local_submission_is_one_request(shared, monkeypatch, tmp_path):
    def noted(link, method, route, *args, **options):
        routes.append(route)
        return exchange(link, method, route, *args, **options)

    client, routes, exchange = jobd.Client(shared.socket), [], Link.exchange
    spec = jobd.Spec(shell="touch out", cwd=str(tmp_path), creates=("out",))
    monkeypatch.setattr(sharing, "_BACKENDS_SECONDS", 3600)
    client.submit(spec).wait()
    monkeypatch.setattr(Link, "exchange", noted)
    job = client.submit(spec)
    assert routes == ["/v1/batches"]
    job.wait()
