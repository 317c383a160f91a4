"""become.py PROGRAM ARG...: runs the program in this process."""

import os
import signal
import sys

for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
    signal.signal(number, signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])
