from pathlib import Path

import pytest


@pytest.fixture
def here(tmp_path) -> Path:
    """Where the user submits from."""
    (here := tmp_path / "project").mkdir()
    return here
