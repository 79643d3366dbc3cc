"""Ann's daemon on `desk`, which shares no files with the cluster, and is Bob there."""

from tests.harness import until

FAR_JOBS = "/home/bob/jobd-jobs"


class Desk:
    def __init__(self, site, hosts=("login",), backend=None, **settings):
        self.site = site
        for host in (site.login, site.login2):
            host.sh("cat /etc/ssh/keys/ann >>/etc/ssh/keys/bob")
        remote = site.backend | {"ssh": [f"bob@{host}" for host in hosts]} | (backend or {})
        backends = {
            "hpc": remote,
            "packed": {"driver": "workers", "on": "hpc", "worker": {"cpus": 4}, "idle": "2s"},
            "here": {"driver": "local", "cpus": 2},
        }
        self.daemon = site.daemon(host="desk", backends=backends, default_backend="hpc", **settings)

    def path(self, name):
        """In Ann's home on the desk."""
        return self.site.desk.path(f"/home/ann/{name}")

    def sh(self, script):
        return self.site.desk.sh(script, user="ann")

    def far_sh(self, script):
        return self.site.login.sh(script, user="bob")

    def submit(self, *words, **options):
        """The ids, as the command prints them."""
        return self.daemon.jobd("submit", *words, **options).stdout.strip()

    def status(self):
        return next(b for b in self.daemon.api("GET", "/v1/backends") if b["name"] == "hpc")

    def await_outage(self):
        until(lambda: not self.status()["up"], 120, lambda: f"an outage in {self.status()}")

    def logins(self):
        logs = (host.folder / "sshd.log" for host in (self.site.login, self.site.login2))
        return sum(log.read_text().count("Accepted publickey") for log in logs)
