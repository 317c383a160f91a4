"""Changes out/NAME through each of libc's calls in turn, where NAME is the call. Those files exist beforehand."""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)
WRITE = os.O_WRONLY | os.O_TRUNC


def call(name, *arguments, returns=ctypes.c_int):
    function = getattr(libc, name)
    function.restype = returns
    result = function(*arguments)
    assert result not in (-1, None), (name, os.strerror(ctypes.get_errno()))
    return result


def stream(name, *arguments):
    return ctypes.c_void_p(call(name, *arguments, returns=ctypes.c_void_p))


def fill(file):
    os.write(file, b"mine")
    os.close(file)


def source():
    path = f"source-{os.getpid()}"
    fill(os.open(path, os.O_WRONLY | os.O_CREAT))
    return path.encode()


def calls(folder):
    """For each call, a function of its name, the path from the working directory, and the path from `folder`."""
    table = {
        "open open64 __open_2 __open64_2": lambda name, path, _: fill(call(name, path, WRITE)),
        "openat openat64 __openat_2 __openat64_2": lambda name, _, path: fill(call(name, folder, path, WRITE)),
        "creat creat64": lambda name, path, _: fill(call(name, path, 0o644)),
        "fopen fopen64": lambda name, path, _: fill(libc.fileno(stream(name, path, b"r+"))),
        "freopen freopen64": lambda name, path, _: fill(
            libc.fileno(stream(name, path, b"w", stream("fopen", b"/dev/null", b"r")))
        ),
        "truncate truncate64": lambda name, path, _: call(name, path, ctypes.c_long(2)),
        "rename": lambda name, path, _: call(name, source(), path),
        "renameat renameat2": lambda name, _, path: call(name, -100, source(), folder, path, 0),
    }
    return {name: action for names, action in table.items() for name in names.split()}


NAMES = list(calls(None))


def write_all():
    for name, action in calls(os.open("out", os.O_RDONLY)).items():
        action(name, f"out/{name}".encode(), name.encode())
