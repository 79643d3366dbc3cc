"""The guide's own conformance test, collected here."""

import sys

from tests.plugins.support import EXAMPLES

sys.path.append(str(EXAMPLES / "tests"))

from test_miniq import TestMiniq  # noqa: F401
