"""Unchanged Lightning scripts. slow_lightning.py has more."""

import pytest

from support.lightning_cases import run_cases

MISMATCH = """
raise ValueError("You set `devices=2` and `num_nodes=1` in Lightning, but the product (2 * 1) does not match ...")
"""


def test_fits_go_on_where_they_crashed_or_were_stopped(dlrun, lightning_env):
    crashes = {"default": 9, "best": 9, "link": 5, "last": 7, "last_batch": 9, "max_steps": 9, "weights_only": 1}
    ends = {"finished": 17, "early": 13}
    stops = dict.fromkeys(["stop", "stop_link", "stop_best", "stop_unsaved", "stop_accumulating", "stop_validating"])
    runs = run_cases(dlrun, lightning_env, "lightning.pytorch", 1, crashes | ends | stops)
    assert runs["link broken"]["shown_step"] == 5
    assert runs["link resumed"]["files"] == {"epoch=3-step=16.ckpt": False, "last.ckpt": "epoch=3-step=16.ckpt"}
    assert runs["stop broken"]["files"] == {"checkpoints/epoch=1-step=5.ckpt": False}
    assert runs["stop_link broken"]["files"] == {"epoch=1-step=8.ckpt": False, "last.ckpt": False}


@pytest.mark.parametrize(
    ("shape", "hint"), [(["-N2", "-n6"], "needs num_nodes=2 and devices=3"), (["-N2", "-n3"], "same number of ranks")]
)
def test_a_trainer_of_the_wrong_shape_fails_twice_and_is_told_the_right_one(dlrun, shape, hint):
    dlrun.write("train.py", MISMATCH)
    done = dlrun.run("--simulate", *shape, "--max-restarts=3", "train.py", status=1)
    assert hint in done.stderr
    assert "restart 1 of 3" in done.stderr
    assert "restart 2 of 3" not in done.stderr
