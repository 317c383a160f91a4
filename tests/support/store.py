"""Jobs whose store a test calls itself."""

from support.paths import ROOT

PYTHON_PROGRAMS = ROOT / "tests" / "programs" / "python"
WITH_CLIENT = {"PYTHONPATH": PYTHON_PROGRAMS, "PYTHONDONTWRITEBYTECODE": "1"}

# Rank 0 lasts until stdin ends, and the others end at once.
IDLE = ["sh", "-c", 'echo "store $MASTER_ADDR $MASTER_PORT"; cat']


def address_of(job):
    host, port = job.wait_for(r"^store (\S+) (\d+)$")[0]
    return host, int(port)


def finish(job):
    """Ends a job of IDLE workers, and gives its stderr."""
    job.close_stdin()
    return job.wait().stderr
