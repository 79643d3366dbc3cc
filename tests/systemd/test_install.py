import subprocess
import sys

from tests.harness import JOBD


def install(root, *options, env=None):
    command = [*JOBD, "install-service", "--root", root, *options]
    return subprocess.run(command, capture_output=True, text=True, env=env)


def test_it_names_this_python_and_keeps_a_configuration(tmp_path):
    written = install(tmp_path).stdout.splitlines()
    assert sorted(written) == sorted(str(path) for path in tmp_path.rglob("*") if path.is_file())
    assert sys.executable in (tmp_path / "etc/systemd/system/jobd.service").read_text()
    config = tmp_path / "etc/jobd/config.toml"
    config.write_text("# mine\n")
    assert install(tmp_path, "--community").returncode == 0
    assert config.read_text() == "# mine\n"


def test_a_user_gets_only_units(tmp_path):
    install(tmp_path, "--user", env={"XDG_CONFIG_HOME": "/settings"})
    assert {path.parent for path in tmp_path.rglob("jobd*")} == {tmp_path / "settings/systemd/user"}


def test_errors_name_the_cause(tmp_path):
    both = install(tmp_path, "--user", "--community")
    assert (both.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "cannot go with --user" in both.stderr
    (tmp_path / "etc").touch()
    blocked = install(tmp_path)
    assert blocked.returncode == 1
    assert f"cannot write {tmp_path}/etc/systemd/system/jobd.service" in blocked.stderr
