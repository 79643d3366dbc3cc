"""Submitting one of the site's applications."""

import pytest


@pytest.mark.parametrize("arguments", [[], ["a scene", "--frames", "$n"]], ids=["bare", "words"])
def test_an_application_gets_the_words_after_the_options(make_daemon, tmp_path, arguments):
    start = tmp_path / "render" / "startJob.sh"
    start.parent.mkdir()
    start.write_text('#!/bin/sh\npwd\nfor word; do echo "$word"; done\n')
    start.chmod(0o755)
    daemon = make_daemon(applications={"render": {"dir": start.parent}}).start()

    job = int(daemon.jobd("submit", "--application", "render", *arguments).stdout)

    view = daemon.ended(job)
    assert (view["state"], view["name"]) == ("succeeded", "render")
    assert daemon.logs(job).splitlines() == [str(tmp_path), *arguments]
