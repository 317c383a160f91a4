"""Jobs on a cluster that runs Slurm."""

import json
import re
import shlex

from support.paths import DLRUN
from support.processes import TIMEOUT, wait_until

# Each rank prints its variables as one line of JSON.
_DUMP = "import json, os; print(json.dumps(dict(os.environ)))"
PRINT_VARIABLES = ["python", "-ISc", _DUMP]

# Each rank prints what Slurm gave its node's agent, as in "n1 8 0,1".
PRINT_GRANT = ["sh", "-c", 'echo "$SLURMD_NODENAME $SLURM_CPUS_ON_NODE ${CUDA_VISIBLE_DEVICES:-none}"']


def variables_by_rank(text):
    return sorted(map(json.loads, text.splitlines()), key=lambda variables: int(variables["RANK"]))


def salloc(request):
    """The words that go before a command to run it in a new allocation."""
    return ["salloc", "--quiet", *request.split()]


class Batch:
    """A submitted script. `before` is shell code, and `argv` is the command whose status counts."""

    def __init__(self, cluster, request, *argv, before=""):
        self._cluster = cluster
        # The trap lets the script outlive scancel, to record the status.
        script = f"#!/bin/sh\ntrap : TERM\n{before}\n({shlex.join(map(str, argv))}) 2>err\necho $? >status\n"
        cluster.write("job.sh", script)
        self.id = cluster.run("sbatch", "--parsable", "--output=out", *request.split(), "job.sh").stdout.strip()

    stdout = property(lambda self: self._read("out"))
    stderr = property(lambda self: self._read("err"))
    lines = property(lambda self: sorted(self.stdout.splitlines()))

    def wait_for(self, pattern, count=1):
        def matched():
            return len(re.findall(pattern, self.stdout, re.MULTILINE)) >= count

        wait_until(matched, lambda: f"{count} x {pattern!r} from {self}")

    def wait(self, status=0, timeout=TIMEOUT):
        __tracebackhide__ = True
        found = int(wait_until(lambda: self._read("status"), lambda: f"the end of {self}", timeout))
        assert found == status, f"expected status {status}, not {found}: {self}"
        return self

    def _read(self, name):
        path = self._cluster.directory / name
        return path.read_text() if path.exists() else ""

    def __str__(self):
        return f"job {self.id}\n--- stdout\n{self.stdout}\n--- stderr\n{self.stderr}"


def dlrun_without_libslurm(cluster):
    """A copy of dlrun with no dlrun-slurm-info beside it, as in the portable packages."""
    copy = cluster.home / "alone" / "dlrun"
    if not copy.exists():
        cluster.write(copy, DLRUN.read_bytes()).chmod(0o755)
    return copy


def dlrun_without_info(cluster):
    """One that gets no answer from scontrol either."""
    broken = cluster.write(cluster.home / "broken" / "scontrol", "#!/bin/sh\nexit 1\n").parent
    script = f'#!/bin/sh\nPATH={broken}:$PATH exec {dlrun_without_libslurm(cluster)} "$@"\n'
    return cluster.write(cluster.home / "without-info" / "dlrun", script)


def job_states(cluster):
    """Those of the jobs that have not ended, oldest first."""
    return cluster.run("squeue", "--noheader", "--sort=i", "--format=%T").stdout.split()


def await_job_states(cluster, *states):
    wait_until(lambda: job_states(cluster) == list(states), lambda: f"jobs {states}, not {job_states(cluster)}")


def requeue(slurm_cluster, job, meanwhile=lambda: None):
    slurm_cluster.run("scontrol", "requeue", job.id)
    await_job_states(slurm_cluster, "PENDING")
    (slurm_cluster.directory / "status").unlink(missing_ok=True)
    meanwhile()
    # Slurm would hold it for two minutes, and fails a job that starts in the second of its requeue.
    slurm_cluster.run("scontrol", "update", f"JobId={job.id}", "StartTime=now+2")
