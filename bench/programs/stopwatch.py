"""Runs a command and prints its seconds and its lines of output.

It runs on the launcher's own host, so entering that host or waiting for an allocation is not counted.
"""

import subprocess
import sys
import time

counter = subprocess.Popen(["wc", "-l"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
started = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=counter.stdin)
elapsed = time.perf_counter() - started
print(elapsed, int(counter.communicate()[0]))
sys.exit(status)
