"""Saves this version's worker, once for each release that changes it, and never again.

python -m tests.formats.make_worker
"""

import gzip
import json
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from jobd.drivers.workers import bundle
from tests.harness import LOCAL, Daemon

SAVED = Path(__file__).with_name("workers")
BACKENDS = {
    "packed": {
        "driver": "workers",
        "on": "parent",
        "worker": {"cpus": 2, "memory": "1G", "gpus": 1, "time_limit": "10h"},
        "max_workers": 1,
        "idle": "1h",
    },
    "parent": LOCAL | {"memory": "64G", "gpus": ["5"]},
}


def main():
    with TemporaryDirectory() as root, closing(Daemon(root, backends=BACKENDS)) as daemon:
        job = daemon.start().ended(daemon.submit("true", backend="packed"))
        settings = daemon.show(job["worker"])["command"][-1]
    worker = json.dumps({"script": bundle.script(), "settings": settings})
    with (SAVED / f"{len(list(SAVED.iterdir())) + 1}.json.gz").open("xb") as file:
        file.write(gzip.compress(worker.encode(), mtime=0))


if __name__ == "__main__":
    main()
