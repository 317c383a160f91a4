"""How the hooks get into a worker, and when dlrun gives up on a script."""

import pytest

from support.paths import BUILD

FAILS = """
import os
attempt = int(os.environ["DLRUN_ATTEMPT"])
print("attempt", attempt)
{}
"""


def attempts(dlrun, body, *flags, status=1):
    dlrun.write("fails.py", FAILS.format(body))
    job = dlrun.run("--max-restarts=2", *flags, "fails.py", status=status)
    return len(set(job.lines)), job.stderr


def test_the_same_exception_twice_ends_the_job(dlrun):
    count, said = attempts(dlrun, "raise ValueError(f'no good: {object()}')", "-n2")
    assert count == 2
    assert "ValueError: no good" in said.split("restart 1 of 2")[1]
    assert "the same exception has come twice with no progress in between" in said


@pytest.mark.parametrize(
    ("body", "flags"),
    [
        ("raise ValueError(attempt)", []),
        ("step = 10 * attempt\nraise ValueError('no good')", []),
        ("raise ConnectionResetError('no good')", []),
        ("raise RuntimeError('no good') from OSError(5, os.strerror(5))", []),
        ("raise ValueError('no good')", ["--no-hooks"]),
        (
            "import dlrun\nwith dlrun.current().checkpoint(attempt) as folder: (folder / 'a').write_text('a')\n1 / 0",
            ["--output-dir=out"],
        ),
    ],
    ids=["another exception", "a later step", "a network", "a disk", "no hooks", "a new checkpoint"],
)
def test_other_failures_use_the_restarts(dlrun, body, flags):
    count, said = attempts(dlrun, body, "-n1", *flags)
    assert count == 3
    assert "same exception" not in said


def test_a_spare_is_tried_when_the_exception_may_be_one_nodes(dlrun):
    body = "if os.environ['DLRUN_HOST'] == 'sim1': raise FileNotFoundError('data')"
    assert attempts(dlrun, body, "--simulate", "-N2", "-g1", "--spares=1", status=0)[0] == 3


def test_before_a_restart_dlrun_says_what_a_script_that_it_cannot_resume_will_redo(dlrun, tmp_path):
    body = (
        "from _dlrun_hooks import saves\nwith saves.staged('last.pt', is_folder=False) as path: open(path, 'w')\n1 / 0"
    )
    said = attempts(dlrun, body, "-n1")[1].split("restart 1")[0]
    assert f"dlrun cannot resume this script itself: if it loads '{tmp_path}/last.pt'" in said


def test_a_checkpoint_that_the_script_cannot_load_twice_is_set_aside(dlrun, tmp_path):
    for step, text in (8, "0"), (9, "1"), (10, "torn"):
        dlrun.write(f"out/step-{step}", text)
    body = """from _dlrun_hooks import loads
newest = "out/" + max(os.listdir("out"), key=lambda name: int(name[5:]))
with loads.loading(newest): assert int(open(newest).read()) == 1"""
    count, said = attempts(dlrun, body, "-n2", status=0)
    (aside,) = tmp_path.glob(".dlrun-unloadable-*/step-10")
    assert (count, aside.read_text()) == (3, "torn")
    assert f"'{tmp_path}/out/step-10' has failed to load twice; it is now '{aside}'" in said


SHOW = "import sys; print(sys.modules.get('sitecustomize'), '_dlrun_hooks' in sys.modules, *sys.path[:2])"


@pytest.mark.parametrize("flags", [[], ["--preload=json"], ["--no-hooks"]], ids=["hooks", "forked", "no hooks"])
def test_the_users_sitecustomize_runs_and_the_path_is_as_it_was(dlrun, tmp_path, flags):
    own = dlrun.write("site/sitecustomize.py", "print('customised')")
    job = dlrun.run("-n1", *flags, "python", "-c", SHOW, env={"PYTHONPATH": own.parent})
    module = f"<module 'sitecustomize' from '{own}'>"
    assert job.stdout == f"customised\n{module} {flags != ['--no-hooks']}  {own.parent}\n"


def test_a_framework_that_the_hook_does_not_know_runs_and_is_named_once(dlrun):
    dlrun.write("transformers/trainer.py", "class Trainer: pass")
    job = dlrun.run("-n2", "python", "-c", "import transformers.trainer; print('ran')")
    assert job.lines == ["ran", "ran"]
    assert job.stderr.count("dlrun's hooks do not cover transformers.trainer") == 1


def test_a_plain_worker_imports_nothing_more_for_the_hooks(dlrun):
    def modules(*flags):
        return set(dlrun.run("-n1", *flags, "python", "-c", "import sys; print(*sys.modules)").stdout.split())

    assert (BUILD / "share/dlrun/hooks").is_dir()
    assert modules() - modules("--no-hooks") <= {
        "_dlrun_hooks",
        "_dlrun_hooks.listings",
        "_dlrun_hooks.stand_in",
        "atexit",
    }


def test_a_script_that_ends_just_after_a_collective_does_not_abort(dlrun, torch_env):
    # With no group destroyed and one core for all, PyTorch's own exit aborts more often than not.
    script = """import os, torch, torch.distributed as dist
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
dist.init_process_group("gloo")
def gather(): dist.all_gather([torch.ones(1), torch.ones(1)], torch.ones(1))
for _ in range(5): gather()
"""
    dlrun.run("-n2", "--cpu-bind=none", "python", "-c", script, env=torch_env)
