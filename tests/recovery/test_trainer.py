"""An unchanged Transformers script under faults. slow_trainer.py has more kinds of script."""

import json
import os
import signal

from support.control import status
from support.trainer import SCRIPT, TRAINING_TIMEOUT, first_steps, steps_of, transformers_env, tree_of, weights_of


def test_kills_and_a_stop_change_neither_the_weights_nor_the_files(dlrun, machine, tmp_path):
    env, arguments = transformers_env(), ["60", "--on-save=add", "--limit=1"]
    unbroken = dlrun.run(
        "-n2", "--no-hooks", SCRIPT, "plain", *arguments, env=env, status=None, timeout=TRAINING_TIMEOUT
    )

    flags = ["-n2", "--max-restarts=2", "--report=report.json", "--grace=5m"]
    faults = env | {"DIE": "save:10,on_save:15"}
    job = dlrun.start(*flags, SCRIPT, "out", *arguments, "--slow-until=fast", env=faults)
    job.wait_for("^step 16$", timeout=TRAINING_TIMEOUT)
    shown = [rank["step"] for rank in status(machine, (tmp_path / "job").read_text())["ranks"]]
    assert min(shown) >= 15  # It has resumed at step 10.
    job.send_signal(signal.SIGTERM)
    job.wait(-signal.SIGTERM)
    assert first_steps(job.stdout) == [1, 6, 11]
    assert f"the newest checkpoint is '{tmp_path}/out/checkpoint-5', so steps 6 to 10 are redone" in job.stderr
    (torn,) = [it for it in tmp_path.glob(".dlrun-save-*/checkpoint-10") if (it / "model.safetensors").exists()]
    assert f"was cut short; what had been written is in '{torn.parent}'" in job.stderr
    assert f"the save of '{tmp_path}/out/checkpoint-15' was cut short" in job.stderr
    assert "cannot resume" not in job.stderr
    last = f"{tmp_path}/out/checkpoint-{steps_of(job.stdout)[-1]}"
    assert f"saved '{last}' before stopping" in job.stderr
    attempts = json.loads((tmp_path / "report.json").read_text())["attempts"]
    saved = [f"{tmp_path}/out/checkpoint-5", f"{tmp_path}/out/checkpoint-10"]
    assert [it["resumed_from"] for it in attempts] == [None, *saved]
    assert [it["last_checkpoint"] for it in attempts] == [*saved, last]
    assert sorted(os.listdir(last)) == sorted(os.listdir(tmp_path / "plain" / "checkpoint-60"))

    rest = dlrun.run("-n2", SCRIPT, "out", *arguments, "--search", env=env, timeout=TRAINING_TIMEOUT)
    assert first_steps(rest.stdout) == [steps_of(job.stdout)[-1] + 1]
    assert weights_of(rest.stdout) == weights_of(unbroken.stdout)
    assert tree_of(tmp_path / "out") == tree_of(tmp_path / "plain")
