"""The test's end of call_gate.cpp."""

import contextlib
import os
import socket
import struct
import time
from pathlib import Path

from support.paths import BUILD
from support.processes import TIMEOUT

LIBRARY = BUILD / "tests" / "libcall_gate.so"
MANIFEST = "dlrun-manifest.json"

# Each phase, with the number of its first calls among which a kill is placed: about those of two saves. Any call
# counts for "start", whose first ones take the claim and clear up after the run before.
PHASES = {
    "start": 12,
    "create": 8,
    "write": 40,
    "sync": 30,
    "manifest": 8,
    "unmark": 3,
    "mark": 4,
    "withdraw": 4,
    "erase": 24,
    "publish": 30,
}


class Gate:
    def __init__(self, path, root):
        assert LIBRARY.exists(), f"{LIBRARY} is missing: run ./dev build"
        self._path = path
        self._root = root
        self._last_phase = {}
        self.variables = {"LD_PRELOAD": LIBRARY, "CALL_GATE": path, "CALL_GATE_ROOT": f"{root}/"}

    @contextlib.contextmanager
    def hold(self, start, phase, earlier_calls):
        """Starts a job and holds one of its calls in `phase` during the block. Gives job, caller and phase."""
        self._path.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(str(self._path))
            self._path.chmod(0o777)
            listener.listen(128)
            listener.settimeout(0.1)
            job = start()
            deadline = time.monotonic() + TIMEOUT
            while True:
                assert job.status is None, f"the job ended before it was killed: {job}"
                assert time.monotonic() < deadline, f"the job never came to {phase}: {job}"
                try:
                    connection, _ = listener.accept()
                except TimeoutError:
                    continue
                with connection:
                    pid = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
                    thread, call, path = os.fsdecode(connection.recv(8192)).split(" ", 2)
                    found = self._last_phase[pid, thread] = self._classify(pid, thread, call, Path(path))
                    if found and phase in (found, "start") and (earlier_calls := earlier_calls - 1) < 0:
                        yield job, pid, found
                        return

    def _classify(self, pid, thread, call, path):
        checkpoints = Path(f"/proc/{pid}/root{self._root}/checkpoints")
        previous = self._last_phase.get((pid, thread))
        match call, *path.relative_to(self._root).parts:
            case "write", ".dlrun", "claims", _:
                return None  # A claim that is left empty makes the next run wait out the whole lease.
            case _, ".dlrun", "claims", *_:
                return "claim"
            case "create", ".dlrun", "open", name:
                return "mark" if (checkpoints / name).exists() else "create"
            case "remove", ".dlrun", "open", name:
                return "unmark" if (checkpoints / name).exists() else "erase"
            case (_, ".dlrun") | (_, ".dlrun", "open") | (_, "checkpoints"):
                return previous
            case "create", "checkpoints", _:
                return "create"
            case "flush", "checkpoints", _ if previous == "withdraw":
                return previous
            case "flush", "checkpoints", name:
                return "manifest" if (checkpoints / name / MANIFEST).exists() else "sync"
            case _, "checkpoints", _, name if name == MANIFEST:
                return "withdraw" if call == "remove" else "manifest"
            case _, "checkpoints", *_:
                return {"flush": "sync", "remove": "erase"}.get(call, "write")
        return "publish"
