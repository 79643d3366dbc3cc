import os
import subprocess
import sys
from pathlib import Path

DEMO = Path(__file__).parents[2] / "examples" / "demo.py"


def test_the_demo_proves_its_claims_and_leaves_nothing(tmp_path):
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, DEMO], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "processes alive: 2   directory: there" in done.stdout
    assert "processes alive: 0   directory: gone" in done.stdout
    assert "stopped the daemon" in done.stderr
    assert list(tmp_path.iterdir()) == []
