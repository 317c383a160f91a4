"""Each framework's saves through restarts, on several hosts, and in other versions."""

import json
import os
import subprocess

import pytest

from support.remote import private_tmp
from support.saves import PROGRAMS, TIMEOUT, compare_with_no_hooks, contents_of, env_of
from support.trainer import first_steps, weights_of

# The script, its last argument, and its first and its last checkpoint in 10 steps.
SCRIPTS = {
    "torch_save": ("torch_save", [], "snapshot.pt", "snapshot.pt"),
    "ignite": ("ignite", [], "checkpoint_3.pt", "checkpoint_9.pt"),
    "accelerate": ("accelerate", [], "checkpoints/checkpoint_0", "checkpoints/checkpoint_2"),
    "dcp": ("dcp", [], "step_3", "step_9"),
    "dcp thread": ("dcp", ["async"], "step_3", "step_9"),
    "dcp process": ("dcp", ["process"], "step_3", "step_9"),
    "deepspeed": ("deepspeed", [], "global_step3", "global_step9"),
}
DEEPSPEED = PROGRAMS / "doc_deepspeed.py"


def attempts_in(folder):
    return json.loads((folder / "report.json").read_text())["attempts"]


@pytest.mark.parametrize("kind", SCRIPTS)
def test_a_script_that_is_killed_in_its_second_save_resumes_from_its_first(dlrun, tmp_path, kind):
    name, rest, first, last = SCRIPTS[kind]
    script, env = PROGRAMS / f"doc_{name}.py", env_of("deepspeed" if name == "deepspeed" else "frameworks")
    unbroken = dlrun.run("-n2", "--no-hooks", script, "plain", "10", *rest, env=env, timeout=TIMEOUT)
    env |= {"PYTHONPATH": PROGRAMS / "saves_site", "KILL_AFTER": f"out/{first}"}
    flags = ["-n2", "--max-restarts=1", "--report=report.json"]
    job = dlrun.run(*flags, script, "out", "10", *rest, env=env, timeout=TIMEOUT)
    assert first_steps(job.stdout) == [1, 4]
    assert weights_of(job.stdout) == weights_of(unbroken.stdout)
    assert "was cut short" in job.stderr
    assert "do not cover" not in job.stderr
    first, last = f"{tmp_path}/out/{first}", f"{tmp_path}/out/{last}"
    assert [(it["resumed_from"], it["last_checkpoint"]) for it in attempts_in(tmp_path)] == [
        (None, first),
        (first, last),
    ]


@pytest.mark.parametrize("kind", ["torch_save", "ignite", "accelerate", "dcp"])
def test_a_script_falls_back_from_a_spoilt_checkpoint(dlrun, tmp_path, kind):
    job = dlrun.run("-n2", "--max-restarts=3", PROGRAMS / "saves_fallback.py", kind, env=env_of(), timeout=TIMEOUT)
    assert job.lines[-2:] == ["loaded 1.0"] * 2
    assert job.stderr.count("has failed to load twice") == 1
    assert len(list(tmp_path.glob(".dlrun-unloadable-*/step-2"))) == 1


def test_deepspeed_writes_the_same_files_and_its_latest_follows_a_fallback(dlrun, tmp_path):
    env = env_of("deepspeed")
    plain, _ = compare_with_no_hooks(dlrun, "-n2", DEEPSPEED, "out", "7", env=env)
    out = tmp_path / "hooked" / "work" / "out"
    os.truncate(out / "global_step6" / "zero_pp_rank_1_mp_rank_00_optim_states.pt", 10)
    job = dlrun.run("-n2", "--max-restarts=2", DEEPSPEED, out, "7", env=env, timeout=TIMEOUT)
    assert "has failed to load twice" in job.stderr
    assert first_steps(job.stdout) == [4]
    assert weights_of(job.stdout) == weights_of(plain.stdout)
    assert (out / "latest").read_text() == "global_step6"


def test_an_older_accelerate_writes_the_same_files(dlrun):
    plain, hooked = compare_with_no_hooks(dlrun, "-n2", PROGRAMS / "saves_layouts.py", env=env_of("old-transformers"))
    assert hooked.stdout == plain.stdout


def test_debians_pytorch_writes_the_same_files(dlrun):
    if subprocess.run(["/usr/bin/python3", "-c", "import torch"], capture_output=True).returncode != 0:
        pytest.skip("python3-torch is not installed")
    source = """
import torch
model = torch.nn.Linear(1, 1)
for value in (1, 2):
    torch.nn.init.constant_(model.weight, value), torch.nn.init.zeros_(model.bias)
    torch.save(model.state_dict(), "model.pt")
print(torch.load("model.pt"))
"""
    plain, hooked = compare_with_no_hooks(dlrun, "-n1", "/usr/bin/python3", "-c", source, env={})
    assert (hooked.stdout, hooked.stderr) == (plain.stdout, plain.stderr)


def test_torch_compile_traces_no_hook(dlrun):
    source = """
import torch
graphs = []

@torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
def double_and_save(tensor):
    torch.save({"layer.weight": tensor * 2}, "state.pt")
    return torch.load("state.pt")["layer.weight"] + 1

print([double_and_save(torch.ones(1) * value) for value in range(12)], len(graphs))
"""
    script = dlrun.write("compiled.py", source)
    plain, hooked = compare_with_no_hooks(dlrun, "-n1", script, env=env_of())
    assert (hooked.stdout, hooked.stderr) == (plain.stdout, plain.stderr)


@pytest.mark.parametrize("kind", ["accelerate", "dcp thread", "dcp process", "deepspeed"])
@pytest.mark.parametrize("is_shared", [True, False], ids=["shared disk", "own disks"])
def test_two_hosts_get_the_files_that_they_would_without_hooks(ssh_cluster, kind, is_shared):
    name, rest, _, last = SCRIPTS[kind]
    env = env_of("deepspeed" if name == "deepspeed" else "frameworks")
    own = ssh_cluster.directory.name
    root = ssh_cluster.directory if is_shared else f"/tmp/{own}"
    for folder, flags in [("plain", ["--no-hooks"]), ("hooked", ["--report=report.json"])]:
        argv = [*flags, PROGRAMS / f"doc_{name}.py", f"{root}/{folder}/work/out", "10", *rest]
        ssh_cluster.run("dlrun", "-H", "n1,n2", *argv, env=env, timeout=TIMEOUT)
    assert attempts_in(ssh_cluster.directory)[0]["last_checkpoint"] == f"{root}/hooked/work/out/{last}"
    for seen in [root] if is_shared else [private_tmp(ssh_cluster, host) / own for host in ("n1", "n2")]:
        assert os.listdir(seen / "hooked/work/out" / last)
        assert contents_of(seen / "hooked").keys() == contents_of(seen / "plain").keys()
