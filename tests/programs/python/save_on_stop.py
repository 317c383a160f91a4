"""Counts on from its checkpoint. On SIGTERM it takes argv[1] seconds over a save, and says how many signals it got."""

import signal
import sys
import time

import dlrun

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
job = dlrun.current()
step = int((job.resume_from / f"rank{job.rank}").read_text()) if job.resume_from else 0
print(f"rank {job.rank} is up at step {step}")
signal.sigwait([signal.SIGTERM])
signals = 1
with job.checkpoint(step + 1) as directory:
    end = time.monotonic() + float(sys.argv[1])
    while signal.sigtimedwait([signal.SIGTERM], max(end - time.monotonic(), 0)):
        signals += 1
    (directory / f"rank{job.rank}").write_text(str(step + 1))
print(f"rank {job.rank} saved step {step + 1} after {signals} signal")
