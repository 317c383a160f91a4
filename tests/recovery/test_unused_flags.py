"""Flags that have no effect on a script say so."""

import pytest

ONLY = "only to checkpoints saved through dlrun"

# A save as a framework's hook makes it, from a module with that framework's name.
SAVE = """
import os, sys
from _dlrun_hooks.saves import staged
__name__ = sys.argv[1]
for name in sys.argv[2:]:
    with staged(name, is_folder=False) as path:
        open(path, "w").close()
print("saved")
sys.stdin.read()
"""


def test_a_job_that_saves_nothing_is_told_at_its_end(dlrun):
    flags = ["--output-dir=out", "--keep-last=2", "--keep-best=1:loss:min", "--checksum"]
    said = dlrun.run("-q", "-n2", *flags, "true").stderr
    assert said == f"dlrun: --keep-last, --keep-best and --checksum apply {ONLY}, and this job has saved none\n"
    assert ONLY not in dlrun.run("-n2", *flags, "false", status=1).stderr


@pytest.mark.parametrize(
    ("framework", "setting"), [("transformers.trainer", "save_total_limit"), ("pytorch_lightning", "save_top_k")]
)
def test_a_frameworks_first_save_brings_the_warning_and_its_own_setting(dlrun, framework, setting):
    job = dlrun.start("-n1", "--output-dir=out", "--keep-last=2", "python", "-c", SAVE, framework, "one", "two")
    job.wait_for(f"--keep-last applies {ONLY}, .*/one'\n.*hint: .*{setting}", stream="stderr")
    job.close_stdin()
    assert job.wait().stderr.count(ONLY) == 1


def test_a_bare_save_is_named_at_the_end(dlrun):
    said = dlrun.run("-n1", "--output-dir=out", "--checksum", "python", "-c", SAVE, "script", "model.pt").stderr
    assert f"--checksum applies {ONLY}, not to the script's own, such as '{dlrun.directory}/model.pt'" in said


def test_a_job_that_saves_through_dlrun_or_resumes_is_told_nothing(dlrun):
    inside = 'import dlrun, sys\nwith dlrun.current().checkpoint(1) as it:\n    sys.argv[2:] = [it / "a"]\n'
    flags = ["-n1", "--output-dir=out", "--keep-last=2"]
    assert ONLY not in dlrun.run(*flags, "python", "-c", f"{inside}    exec({SAVE!r})", "lightning").stderr
    assert ONLY not in dlrun.run(*flags, "python", "-c", SAVE, "lightning", "own").stderr


def test_transformers_option_to_resume_is_left_out_until_there_is_a_checkpoint(dlrun):
    words = ["--resume_from_checkpoint", "{resume}", "--resume-from-checkpoint={resume}", "--from", "{resume}"]
    argv = ["-n1", "--output-dir=out", "--expand", "printf", "[%s]", *words]
    first = dlrun.run(*argv)
    assert first.stdout == "[--from][]"
    assert f"{{resume}} applies {ONLY}" in first.stderr
    save = "import dlrun\nwith dlrun.current().checkpoint(1) as it: (it / 'a').write_text('a')"
    dlrun.run("-n1", "--output-dir=out", "python", "-c", save)
    [saved] = (dlrun.directory / "out/checkpoints").glob("step-*")
    assert dlrun.run(*argv).stdout == "".join(f"[{word.format(resume=saved)}]" for word in words)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["{rank}", "--from={resume_from}"], "dlrun: --expand does not know {resume_from}, and passes it on"),
        (["plain"], "dlrun: --expand has no effect"),
        (["{rank}", '{"name": "{x}"}', "${HOME}", "{}", "{a,b}", "{print $1}", "{open"], ""),
    ],
)
def test_expand_speaks_of_what_it_cannot_fill_in(dlrun, words, said):
    done = dlrun.run("-n1", "--expand", "echo", *words)
    assert done.stdout == " ".join(words).replace("{rank}", "0") + "\n"
    assert done.stderr.startswith(said) and bool(done.stderr) == bool(said)


def test_horovod_gloo_says_that_nobody_called_unless_the_job_was_cut_short(dlrun):
    assert dlrun.run("-n2", "--horovod-gloo", "true").stderr.startswith("dlrun: --horovod-gloo had no effect")
    assert "no effect" not in dlrun.run("-n2", "--horovod-gloo", "false", status=1).stderr


@pytest.mark.parametrize(
    ("program", "is_told"),
    [
        (["python", "-c", "import os; os.environ.copy(), dict(os.environ.items())"], True),
        (["python", "-c", "import os; os.environ.get('TF_CONFIG')"], False),
        (["sh", "-c", "python -c pass; python -c 'import os; os.getenv(\"TF_CONFIG\"); os._exit(0)'"], False),
        (["python", "-c", "exit(1)"], False),
        (["printenv", "TF_CONFIG"], False),
    ],
)
def test_tf_config_says_that_a_python_script_has_not_read_it(dlrun, program, is_told):
    said = dlrun.run("-n2", "--tf-config", *program, status=int("exit(1)" in program)).stderr
    assert said.count("dlrun: --tf-config had no effect") == is_told


@pytest.mark.parametrize("flag", ["--secret-file=secret", "--gpu-bind=one"])
def test_other_flags_with_nothing_to_act_on(dlrun, flag):
    done = dlrun.run("-n1", flag, "true", env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.stderr.startswith(f"dlrun: {flag.partition('=')[0]} has no effect")
