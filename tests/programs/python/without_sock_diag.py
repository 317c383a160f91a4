"""Runs a command as in a sandbox whose kernel has no sock_diag: a seccomp filter refuses that kind of socket."""

import ctypes
import errno
import os
import platform
import socket
import struct
import sys

SOCKET_CALL = {"x86_64": 41, "aarch64": 198}[platform.machine()]
NETLINK_SOCK_DIAG = 4
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
FAIL, ALLOW = 0x50000, 0x7FFF0000
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2

steps = [
    (LOAD, 0, 0, 0),  # The call's number.
    (JUMP_IF_EQUAL, 0, 5, SOCKET_CALL),
    (LOAD, 0, 0, 16),  # Its first argument.
    (JUMP_IF_EQUAL, 0, 3, socket.AF_NETLINK),
    (LOAD, 0, 0, 32),  # Its third.
    (JUMP_IF_EQUAL, 0, 1, NETLINK_SOCK_DIAG),
    (RETURN, 0, 0, FAIL | errno.EPROTONOSUPPORT),
    (RETURN, 0, 0, ALLOW),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, [1, 0, 0, 0])) == 0
assert (
    prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), struct.pack("HP", len(steps), ctypes.addressof(code)))
    == 0
)
os.execvp(sys.argv[1], sys.argv[1:])
