"""A run in a Slurm job uses what it was given, and keeps off the job's other runs."""

import pytest

from support import wait_until
from support.gpus import WORKER, Driver, Gpu, column, placements
from support.slurm import Batch, salloc

SHOW = "sh -c 'echo $DLRUN_HOST $RANK $DLRUN_GPU $CUDA_VISIBLE_DEVICES'"
# It holds its GPUs until a file is named after it.
HOLD = "sh -c 'echo $0 $DLRUN_HOST $DLRUN_GPU; until [ -e $0 ]; do sleep 0.05; done'"


def batch(cluster, script, request="-wn1 --gres=gpu:4 -c8"):
    return Batch(cluster, request, "bash", "-c", script)


@pytest.mark.parametrize(
    ("command", "lines"),
    [
        ("CUDA_VISIBLE_DEVICES=2,3 dlrun --standalone --nproc_per_node 2", ["n1 0 2 2,3", "n1 1 3 2,3"]),
        ("CUDA_VISIBLE_DEVICES=3,1 dlrun", ["n1 0 3 3,1", "n1 1 1 3,1"]),
        ("CUDA_VISIBLE_DEVICES=3,1 dlrun --include n1:1", ["n1 0 1 1"]),
        ("CUDA_VISIBLE_DEVICES= dlrun -n1", ["n1 0"]),
        ("srun --exact -n1 -c2 --gres=gpu:2 dlrun", ["n1 0 0 0,1", "n1 1 1 0,1"]),
        ("srun -n1 env CUDA_VISIBLE_DEVICES=2 dlrun", ["n1 0 2 2"]),
        ("CUDA_VISIBLE_DEVICES=0,1,2,3,4,5,6,7 dlrun -g1", ["n1 0 0 0,1,2,3"]),
        ("dlrun -x CUDA_VISIBLE_DEVICES=3", ["n1 0 3 3"]),
    ],
    ids=["mask", "order", "include", "empty", "step", "mask_in_step", "wider", "passed"],
)
def test_a_mask_and_a_step_hold(slurm_cluster, command, lines):
    assert batch(slurm_cluster, f"{command} {SHOW}").wait().lines == lines


def test_a_mask_holds_on_every_node_and_never_leads_to_another_jobs_gpus(slurm_cluster):
    other = slurm_cluster.start("srun", "-wn1", "--gres=gpu:2", "sh", "-c", "echo up; cat")
    other.wait_for("^up$")
    script = f"CUDA_VISIBLE_DEVICES=3 dlrun {SHOW}; CUDA_VISIBLE_DEVICES=0 dlrun {SHOW}"
    job = batch(slurm_cluster, script, "-w n[1-2] --gres=gpu:2").wait()
    assert job.lines == ["n1 0 2 2", "n1 0 3 3", "n2 1 0 0", "n2 1 1 1"]
    assert "has GPUs 2,3 here, so CUDA_VISIBLE_DEVICES=0 is taken to mean 2" in job.stderr
    other.close_stdin()
    other.wait()


@pytest.mark.parametrize("mask", ["7", "4,5", "2,7", "1,1"])
def test_a_mask_that_fits_the_grant_in_no_way_is_refused(slurm_cluster, mask):
    job = batch(slurm_cluster, f"CUDA_VISIBLE_DEVICES={mask} dlrun {SHOW}").wait(125)
    assert (job.stdout, "this Slurm job has 0,1,2,3 here" in job.stderr) == ("", True)


def test_a_run_keeps_off_one_in_a_step(slurm_cluster):
    script = f"""
        srun --exact -n1 -c2 --gres=gpu:2 dlrun {HOLD} a &
        until grep -q ^a out; do sleep 0.05; done
        dlrun -g2 {SHOW}; touch a; wait
    """
    assert batch(slurm_cluster, script).wait().lines == ["a n1 0", "a n1 1", "n1 0 2 2,3", "n1 1 3 2,3"]


@pytest.mark.parametrize(
    "counts", [["-N1"] * 2, ["-n1"] * 8, ["-N1 -g2", "-N1 -n2"] * 2], ids=["nodes", "ranks", "mixed"]
)
def test_runs_that_need_one_node_spread_over_the_allocation(slurm_cluster, counts):
    runs = [f"dlrun {count} {HOLD} end &" for count in counts]
    job = batch(slurm_cluster, "\n".join([*runs, "wait"]), "-w n[1-2] --gres=gpu:4")
    job.wait_for("^end ", count=8)
    slurm_cluster.write("end", "")
    assert job.wait().lines == [f"end n{node} {gpu}" for node in "12" for gpu in "0123"]


def test_a_step_on_several_nodes_holds(slurm_cluster):
    script = f"srun -N2 -n2 --exact --gres=gpu:1 dlrun --via srun {SHOW}"
    assert batch(slurm_cluster, script, "-w n[1-2] --gres=gpu:4").wait().lines == ["n1 0 0 0", "n2 1 0 0"]


def test_two_runs_take_different_gpus_and_a_third_waits_for_a_killed_ones(slurm_cluster):
    script = f"""
        dlrun -g2 {HOLD} a & first=$!
        until [ $(grep -c ^a out) = 4 ]; do sleep 0.05; done
        dlrun -g2 {HOLD} b &
        until [ $(grep -c ^b out) = 4 ]; do sleep 0.05; done
        dlrun -g2 --overlap echo overlaps
        CUDA_VISIBLE_DEVICES=0 dlrun echo chosen
        dlrun -g2 --start-timeout=4 {HOLD} c &
        until grep -q waiting err; do sleep 0.05; done
        sleep 5; grep -c '^c ' out; kill -9 $first; wait
    """
    job = batch(slurm_cluster, script, "-w n[1-2] --gres=gpu:4")
    job.wait_for("^c ", count=4)
    for name in "bc":
        slurm_cluster.write(name, "")
    held = [f"{name} n{node} {gpu}" for name, *gpus in ["a01", "b23", "c01"] for node in "12" for gpu in gpus]
    assert job.wait().lines == sorted(["0", *held, *["overlaps"] * 4, *["chosen"] * 2])
    assert "waiting for 2 GPUs on n1, where your runs " in job.stderr


def test_a_sweep_never_has_two_runs_on_one_gpu(slurm_cluster):
    use = "sh -c 'mkdir $DLRUN_HOST-$DLRUN_GPU && sleep 0.3 && rmdir $DLRUN_HOST-$DLRUN_GPU && echo done'"
    runs = [f"dlrun -H {hosts} -g{count} {use} &" for hosts in ["n1,n2", "n2,n1"] for count in [1, 2, 3, 4]]
    job = batch(slurm_cluster, "\n".join([*runs, "wait"]), "-w n[1-2] --gres=gpu:4").wait()
    assert job.lines == ["done"] * 40, job


def test_a_job_that_a_worker_starts_does_not_wait_for_that_worker(slurm_cluster):
    job = batch(slurm_cluster, f"dlrun sh -c '[ $RANK != 0 ] || \"$@\"' sh dlrun -g1 {SHOW}").wait()
    assert (job.lines, job.stderr) == (["n1 0 0 0,1,2,3"], "")


def test_a_waiting_run_can_be_stopped(slurm_cluster):
    script = f"""
        dlrun {HOLD} a &
        until grep -q ^a out; do sleep 0.05; done
        dlrun true & second=$!
        until grep -q waiting err; do sleep 0.05; done
        kill $second; wait $second; echo "status $?"; touch a; wait
    """
    assert "status 143" in batch(slurm_cluster, script).wait().lines


@pytest.mark.parametrize("flags", [["-g1", "-g1"], ["--include=n1:0", "--include=n1:1"]], ids=["count", "include"])
def test_two_runs_get_their_own_cores(make_cluster, flags):
    cluster = make_cluster(1, slurm=True, real_cpus=True, gpus=[2])
    env = Driver(cluster, [Gpu(0x10), Gpu(0x20)]).env
    meet = 'touch $0; until [ -e a -a -e b ]; do sleep 0.05; done; exec "$@"'
    runs = [f"dlrun {flag} sh -c '{meet}' {name} \"$@\" &" for name, flag in zip("ab", flags, strict=True)]
    done = cluster.run(
        *salloc("--exclusive --gres=gpu:2"), "sh", "-c", " ".join([*runs, "wait"]), "sh", *WORKER, env=env
    )
    first, second = column(placements(done), "cpus")
    assert sorted(column(placements(done), "DLRUN_GPU")) == ["0", "1"]
    assert not set(first) & set(second)


def test_one_rank_out_of_memory_is_not_to_kill_the_step(slurm_cluster):
    slurm_cluster.write("bin/srun", '#!/bin/sh\necho "$SLURM_OOM_KILL_STEP" >seen\nexec /usr/bin/srun "$@"\n')
    script = "SLURM_OOM_KILL_STEP=1 PATH=$PWD/bin:$PATH dlrun true"
    slurm_cluster.run(*salloc("-N1"), "sh", "-c", script)
    assert wait_until((slurm_cluster.directory / "seen").read_text) == "0\n"
