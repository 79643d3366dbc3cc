import subprocess
from pathlib import Path

import platformUtils
from Logger import logsys, loguser
from RMConnector import RMConnector, ScriptNotFound


class MiniConnector(RMConnector):
    MIN_API_VERSION = 1

    def canRunJob(self, job):
        if job.gpus:
            return False, "miniq has no GPUs"
        return True, None

    def submit(self, job):
        RMConnector.submit(self, job)  # Writes the templates into the current directory.
        logsys.info("submitting " + job.executableName)
        with open("MiniTemplate.jdf") as description:
            job_id = subprocess.check_output(["mqsub", job.name], stdin=description, text=True)
        platformUtils.writeToFile("miniq.id", job_id.strip())
        loguser.info("miniq took it as " + job_id.strip())

    def jobStatus(self):
        if not self.running():
            platformUtils.writeToFile(".FAILED", "")

    def jobUsage(self, appWrapperDir):
        reports = RMConnector.jobUsage(self, appWrapperDir)
        reports.append('<UsageReport metric="urn:miniq:jobs" type="cumulative">1</UsageReport>')
        return reports

    def killJob(self, appWrapperDir):
        try:
            RMConnector.killJob(self, appWrapperDir)
        except ScriptNotFound:
            logsys.info("the job has no killJob script")
        if self.running():
            subprocess.check_call(["mqdel", Path("miniq.id").read_text()])
        platformUtils.writeToFile(".KILLED", "")

    def running(self):
        # If mqstat fails this raises, which tells jobd that nothing is known.
        listing = subprocess.check_output(["mqstat"], text=True)
        states = {words[0]: words[2] for words in map(str.split, listing.splitlines())}
        return states.get(Path("miniq.id").read_text(), "DONE") != "DONE"
