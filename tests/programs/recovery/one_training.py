"""one_training.py NAME [STEP]: says where its training would resume, and saves that step, as a hook does."""

import sys
from pathlib import Path

from _dlrun_hooks import saves
from _dlrun_hooks.training import Training

name, *steps = sys.argv[1:]
with Training(directory="/run", settings=[], hints=[], given=None, stamp=lambda path: "stamp") as training:
    print(name, "resumes from", training.resume_from and Path(training.resume_from).name)
    for step in steps:
        note = lambda stage, step=step: training.note_save(stage, int(step))  # noqa: E731
        with saves.staged(f"{name}-{step}", is_folder=False, before_rename=note) as path:
            Path(path).touch()
