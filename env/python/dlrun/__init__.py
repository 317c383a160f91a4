"""Share one output directory among the ranks of a dlrun job.

    job = dlrun.current()
    job.write_text("config.json", text)
    with job.checkpoint(step, metrics={"loss": loss}) as directory:
        save(directory)

Outside dlrun the job is a world of one, so a script needs no `if`.
"""

from ._checkpoint import Checkpoint
from ._errors import (
    ConflictError,
    DisconnectedError,
    Error,
    FailedError,
    FileSystemError,
    RankGoneError,
    UsageError,
    WaitTimeoutError,
)
from ._job import Job, current

__version__ = "0.1.0"

__all__ = [
    "Checkpoint",
    "ConflictError",
    "DisconnectedError",
    "Error",
    "FailedError",
    "FileSystemError",
    "Job",
    "RankGoneError",
    "UsageError",
    "WaitTimeoutError",
    "current",
]

# Tracebacks and pickles use the public names, which outlast the layout of this package.
for _name in __all__:
    globals()[_name].__module__ = __name__
del _name
