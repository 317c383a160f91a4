"""Reports each step and each file operation of a worker to tests/support/campaign.py, and waits for its answer."""

import builtins
import json
import os
import resource
import signal
import socket
import sys

FOLDER = os.environ.get("CAMPAIGN_FOLDER")
PATH_OF = {"open": 0, "os.mkdir": 0, "os.rename": 0, "os.symlink": 1, "os.remove": 0, "os.rmdir": 0, "shutil.rmtree": 0}


def report(**event):
    frame, functions = sys._getframe(), []
    while frame := frame.f_back:
        functions.append(f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}")
    event |= {"attempt": int(os.environ["TORCHELASTIC_RESTART_COUNT"]), "pid": os.getpid(), "functions": functions}
    with socket.socket(socket.AF_UNIX) as campaign:
        if campaign.connect_ex("\0" + FOLDER[-100:]) == 0:
            campaign.sendall(json.dumps(event).encode() + b"\n")
            if limit := campaign.recv(16):  # The kernel then kills it in the middle of a write, also in native code.
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), int(limit)))


def on_audit(name, arguments):
    if name not in PATH_OF or not isinstance(arguments[PATH_OF[name]], str | os.PathLike):
        return
    path = os.fspath(arguments[PATH_OF[name]])
    if name in ("os.remove", "os.rmdir") and arguments[1] >= 0:
        path = os.path.join(os.readlink(f"/proc/self/fd/{arguments[1]}"), path)
    if path.startswith(FOLDER) and (name != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        report(operation=name, path=path)


def fsync(descriptor, fsync=os.fsync):
    report(operation="os.fsync", path=os.readlink(f"/proc/self/fd/{descriptor}"))
    fsync(descriptor)


def print_and_report(*words, print=print, **options):
    print(*words, **options)
    if words[:1] == ("step",):
        report(operation="step", step=words[1])


if FOLDER and "RANK" in os.environ:
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    sys.addaudithook(on_audit)
    os.fsync = fsync
    print_and_report.__name__ = "print"
    builtins.print = print_and_report
