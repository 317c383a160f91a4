"""What the two training scripts share: SCRIPT FOLDER STEPS SECONDS_OF_SLEEP STEPS_BETWEEN_SAVES."""

import os
import sys
import time
from pathlib import Path

FOLDER, STEPS, SLEEP, SAVE_STEPS = Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4])
RANK = int(os.environ["RANK"])


def end_step(step: int) -> None:
    """The sleep stands for a GPU's work."""
    time.sleep(SLEEP)
    with open(f"{FOLDER}.rank{RANK}", "a") as log:
        log.write(f"{time.monotonic()} {os.getpid()} {step}\n")
