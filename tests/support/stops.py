"""A batch job with a bare dlrun whose ranks save when they are stopped."""

import json
import re

from support.output import steps
from support.paths import ROOT
from support.processes import wait_until
from support.slurm import job_states

SAVER = ROOT / "tests" / "programs" / "python" / "save_on_stop.py"
COMMAND = f"dlrun -n2 --output-dir=run --report=report.json python -S {SAVER} 2"


class StoppedJob:
    """It has a rank on n1 and one on n2, which are up at `step` when this returns."""

    def __init__(self, cluster, *options, script=COMMAND, step=0):
        self._cluster = cluster
        self._log = cluster.directory / "log"
        self._report = cluster.directory / "report.json"
        self._log.unlink(missing_ok=True)
        self._report.unlink(missing_ok=True)
        cluster.write("job.sh", f"#!/bin/bash\n{script}\necho the script goes on with status $?\n")
        options = ["--parsable", "--output=log", "--open-mode=append", "-w", "n[1-2]", "-n2", *options]
        self.id = cluster.run("sbatch", *options, "job.sh").stdout.strip()
        self.await_ranks(step)

    log = property(lambda self: self._log.read_text() if self._log.exists() else "")
    report = property(lambda self: json.loads(self._report.read_text()))

    def await_ranks(self, step):
        wait_until(lambda: self.log.count(f"is up at step {step}\n") == 2, lambda: f"step {step} in:\n{self.log}")

    def await_end(self, **options):
        wait_until(lambda: not job_states(self._cluster), lambda: f"the end of the job:\n{self.log}", **options)

    def check_saved(self, step, signals="1"):
        __tracebackhide__ = True
        saved = re.findall(rf"^rank (\d) saved step {step} after {signals} signal$", self.log, re.MULTILINE)
        assert sorted(saved) == ["0", "1"], self.log
        assert steps(self._cluster.directory / "run")[-1] == step
        assert "dlrun: the job was stopped by SIGTERM" in self.log, self.log
        assert (self.report["status"], self.report["exit_code"]) == ("stopped", 143)


def check_scancel(cluster):
    job = StoppedJob(cluster)
    cluster.run("scancel", job.id)
    job.await_end()
    job.check_saved(1)


def check_time_limit(cluster):
    """Slurm looks at the limits every 30 s. It sends SIGTERM twice, and under linuxproc straight to the ranks."""
    job = StoppedJob(cluster, "--time=10")
    cluster.run("scontrol", "update", f"JobId={job.id}", "EndTime=now+1")
    job.await_end()
    job.check_saved(1, "[12]" if cluster.proctrack == "linuxproc" else "1")
    assert "DUE TO TIME LIMIT" in job.log


PREEMPTION = [
    "PreemptType=preempt/partition_prio",
    "PreemptMode=REQUEUE",
    "PartitionName=urgent Nodes=ALL PriorityTier=2",
]


def check_preemption(cluster):
    """The cluster has the lines of PREEMPTION."""
    job = StoppedJob(cluster, "--exclusive", "--requeue")
    cluster.run("srun", "--partition=urgent", "--exclusive", "-wn2", "true")
    wait_until(lambda: job_states(cluster) == ["PENDING"])
    job.check_saved(1, "[12]" if cluster.proctrack == "linuxproc" else "1")
    cluster.run("scontrol", "update", f"JobId={job.id}", "StartTime=now+2")  # Slurm would hold it for two minutes.
    job.await_ranks(1)
    cluster.run("scancel", job.id)
    job.await_end()
    job.check_saved(2)
