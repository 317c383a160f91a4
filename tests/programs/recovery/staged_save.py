"""staged_save.py TARGET TEXT [N]: saves as a framework's hook does, and is killed at its Nth change of a file.

TARGET is a folder of three files if it ends with a slash. The older folders beside it are then pruned.
"""

import os
import signal
import sys
from pathlib import Path

from _dlrun_hooks import saves, stage

target, text, *fatal = sys.argv[1:]
changes = 0


def count(event, arguments):
    global changes
    is_write = event == "open" and isinstance(arguments[1], str) and "w" in arguments[1]
    if is_write or event in ("os.rename", "os.mkdir", "os.rmdir", "os.remove", "os.chmod"):
        changes += 1
        if [str(changes)] == fatal:
            os.kill(os.getpid(), signal.SIGKILL)


def write(path):
    with open(path, "w") as file:
        file.write(text)
        file.flush()
        count("os.chmod", ())
        file.write(" whole")


sys.addaudithook(count)
with saves.staged(target, is_folder=target.endswith("/")) as path:
    if target.endswith("/"):
        os.makedirs(f"{path}/deep", exist_ok=True)
        for name in "a", "b", "deep/c":
            write(f"{path}/{name}")
    else:
        write(path)
for older in Path(target).parent.glob("step-*"):
    if older.name < Path(target).name:
        stage.remove_whole(older)
