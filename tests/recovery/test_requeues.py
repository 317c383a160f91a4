"""What a Slurm job remembers of its trainings. slow_trainer.py has a whole requeue."""

import json
import shutil

from support.paths import ROOT
from support.slurm import Batch

RUN = f"dlrun -n1 {ROOT}/tests/programs/recovery/one_training.py"
SAMPLE = ROOT / "tests" / "samples" / "slurm-trainings-v1.json"


def run(cluster, *lines):
    script = "\n".join(["export XDG_STATE_HOME=$PWD/state", *lines])
    return Batch(cluster, "-N1", "sh", "-ec", script).wait()


def test_each_dlrun_of_a_requeued_job_gets_its_own_checkpoint_and_another_job_gets_none(slurm_cluster):
    first = [f"{RUN} a 1 2", f"{RUN} b 3", f"{RUN} b 3"]
    job = run(slurm_cluster, *first, "export SLURM_RESTART_COUNT=1", f"{RUN} b 3", f"{RUN} a 1 2", f"{RUN} a 1 2")
    sources = [line.split()[-1] for line in job.stdout.splitlines()]
    assert sources == ["None", "None", "None", "b-3", "a-2", "None"]
    (slurm_cluster.directory / "status").unlink()
    assert run(slurm_cluster, f"SLURM_RESTART_COUNT=1 {RUN} a 1 2").stdout == "a resumes from None\n"


def test_a_record_of_format_1_is_read_and_a_damaged_one_is_named(slurm_cluster):
    shutil.copy(SAMPLE, slurm_cluster.directory / "sample")
    place = [
        f"{RUN} other 1 >/dev/null",
        "cd state/dlrun/slurm-trainings/*",
        'rm *; cp "$OLDPWD/sample" 1.json; echo >2.json',
    ]
    job = run(slurm_cluster, *place, 'cd "$OLDPWD"', f"SLURM_RESTART_COUNT=1 {RUN} a")
    assert job.stdout == "a resumes from a-2\n"
    assert "2.json' is damaged" in job.stderr


LOADS = """
import os, sys
from _dlrun_hooks import loads, saves
for step in sys.argv[1:]:
    with saves.staged(f"saved/{step}.pt", is_folder=False) as path, open(path, "w") as file:
        file.write(step)
newest = "saved/" + max(os.listdir("saved"))
if not sys.argv[1:]:
    with loads.loading(newest, only_if_saved_here=True):
        assert open(newest).read() == "1"
"""


def test_a_file_that_was_saved_before_the_requeue_gives_way_when_it_fails_to_load_twice(slurm_cluster):
    slurm_cluster.write("loads.py", LOADS)
    again = "SLURM_RESTART_COUNT=1 dlrun -n1 --max-restarts=2 --report=report.json loads.py"
    assert "2.pt' has failed to load twice" in run(slurm_cluster, "mkdir saved; dlrun -n1 loads.py 1 2", again).stderr
    attempts = json.loads((slurm_cluster.directory / "report.json").read_text())["attempts"]
    assert attempts[-1]["resumed_from"] == f"{slurm_cluster.directory}/saved/1.pt"


def test_a_state_folder_that_cannot_be_written_costs_only_a_warning(slurm_cluster):
    job = run(slurm_cluster, "touch state", f"{RUN} a 1 2")
    assert job.stderr.count("after a requeue, dlrun may not resume") == 1
    assert (slurm_cluster.directory / "a-2").exists()
