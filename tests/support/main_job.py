"""A job that needs every file of an installation: the client, a write guard, --preload and dlrun-out."""

import json
from pathlib import Path

_WORKER = """
import json, os, subprocess, dlrun, imported
job = dlrun.current()
with open("racy", "a") as file:
    print(job.rank, file=file)
with job.checkpoint(1) as directory:
    (directory / f"rank{job.rank}").write_text("weights")
subprocess.run(["dlrun-out", "barrier", "saved"], check=True)
agent = os.readlink(f"/proc/{os.getppid()}/exe")
print(json.dumps([job.rank, job.host, imported.BY != os.getpid(), agent, os.path.realpath(dlrun.__file__)]))
"""


def run_main_job(machine, *start, ranks, python="/usr/bin/python3", **options):
    """`start` is the command up to the job's own flags. Returns the prefix that each host's dlrun ran from."""
    machine.write("imported.py", "import os\nBY = os.getpid()\n")
    machine.write("worker.py", _WORKER)
    flags = ["--output-dir=run", "--writer-only=racy", "--preload=imported"]
    done = machine.run(*start, *flags, python, "worker.py", **options)

    reports = sorted(map(json.loads, done.stdout.splitlines()))
    assert [rank for rank, *_ in reports] == list(range(ranks))
    assert (machine.directory / "racy").read_text() == "0\n"
    assert len(list(machine.directory.glob("run/checkpoints/step-00000001-*/rank*"))) == ranks
    prefixes = {}
    for _, host, was_forked, agent, client in reports:
        prefixes[host] = prefix = Path(agent).parents[1]
        assert was_forked, done
        assert (agent, client) == (f"{prefix}/bin/dlrun", f"{prefix}/share/dlrun/python/dlrun/__init__.py")
    return prefixes
