"""Kills rank 0 once, in the first file that torch.save writes after the path in KILL_AFTER has appeared."""

import os
import signal

if os.environ.get("RANK") == "0":
    import torch

    write = torch.serialization._save

    def write_and_die(*arguments):
        write(*arguments)
        if os.path.exists(os.environ["KILL_AFTER"]) and not os.path.exists("killed"):
            open("killed", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)

    torch.serialization._save = write_and_die
