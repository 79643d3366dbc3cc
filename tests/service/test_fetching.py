"""Whose rights a fetch has, with real accounts."""

import pytest

from tests.harness import ApiError


def test_files_are_read_as_the_owner_and_only_for_the_owner(site):
    (folder := site.daemon.root / "common").mkdir()
    folder.chmod(0o755)
    for name, mode in (("open", 0o644), ("closed", 0o600)):
        (folder / name).write_text(name)
        (folder / name).chmod(mode)
    job = site.ann.submit("true", cwd=str(folder))
    site.ann.reach(job, state="succeeded")

    listing = site.ann.act(job, "files", paths=["."])
    assert listing["troubles"] == ["cannot fetch closed: Permission denied"]
    [file] = listing["files"]
    part = {"path": "open", "version": file["version"], "length": 4}
    assert site.ann.request("POST", f"/v1/jobs/{job}/files/read", {"parts": [part]})[1] == b"open"
    with pytest.raises(ApiError, match="Permission denied"):
        site.ann.act(job, "files/read", parts=[part | {"path": "closed"}])
    for other in (site.bob, site.ada):
        for route, body in (("files", {"paths": ["."]}), ("files/read", {"parts": [part]})):
            with pytest.raises(ApiError) as raised:
                other.act(job, route, **body)
            assert raised.value.code == "forbidden"
