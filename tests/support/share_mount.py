"""share_mount.py PATH PID OTHER_PID...: shows the mount at PATH in PID's mount namespace in the others' too.

mount --bind cannot cross namespaces. A detached copy of the mount can.
"""

import ctypes
import os
import sys

OPEN_TREE, MOVE_MOUNT = 428, 429  # The same on every architecture.
AT_FDCWD, OPEN_TREE_CLONE, MOVE_MOUNT_F_EMPTY_PATH = -100, 1, 4
libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


path = os.fsencode(sys.argv[1])
source, *others = [os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY) for pid in sys.argv[2:]]
for other in others:
    checked(libc.setns(source, 0))
    copy = checked(libc.syscall(OPEN_TREE, AT_FDCWD, path, OPEN_TREE_CLONE))
    checked(libc.setns(other, 0))
    checked(libc.syscall(MOVE_MOUNT, copy, b"", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH))
