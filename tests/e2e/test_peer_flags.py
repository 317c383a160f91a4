"""The flags of torchrun, mpirun and srun: what test_same_as_torchrun.py cannot compare, and what is refused."""

import json
import shlex
import shutil
import sys

import pytest

from support.layouts import NO_GPUS
from support.scripts import PACKAGE_PATH
from support.topologies import describe, server

FOUR_GPUS = {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}


def run(dlrun, line, env=NO_GPUS, **options):
    return dlrun.run(*shlex.split(line), env=env, **options)


def plan(dlrun, flags, key, env=NO_GPUS):
    return [rank[key] for rank in json.loads(run(dlrun, f"--dry-run --json {flags} true", env).stdout)["ranks"]]


def test_arguments_stay_as_they_are_without_a_flag_of_torchrun_alone(dlrun):
    done = run(dlrun, "--nproc_per_node 1 --max-restarts 0 echo '${local_rank}' '$$local_rank'")
    assert done.stdout == "${local_rank} $$local_rank\n"
    assert "add --use-env" in done.stderr


def test_a_doubled_dollar_is_an_escape_only_before_the_macro(dlrun):
    done = run(dlrun, "--use-env echo 'a$$b' '$${local_rank}' '$$$local_rank' '${local_rank' '$'")
    assert done.stdout == "a$$b ${local_rank} $$0 ${local_rank $\n"


@pytest.mark.parametrize(("flag", "word"), [("", "--local-rank"), ("=underscore", "--local_rank")])
def test_the_local_rank_argument(dlrun, flag, word):
    assert run(dlrun, f"-n2 --local-rank-arg{flag} echo x").lines == [f"{word}=0 x", f"{word}=1 x"]


def test_run_path_wins_over_no_python(dlrun):
    dlrun.write("script", "print(__name__)")
    assert run(dlrun, "--no-python --run-path script").stdout == "__main__\n"


@pytest.mark.parametrize(
    ("flags", "variables", "workers"),
    [
        ("--standalone", {}, 1),
        ("--master-port 1234", {}, 4),
        ("--nproc-per-node gpu", {}, 4),
        ("--nproc-per-node auto", {}, 4),
        ("", {"PET_NPROC_PER_NODE": 3}, 3),
        ("-g2", {"PET_NPROC_PER_NODE": 3}, 2),
        ("--simulate -N2 -g1", {"PET_NNODES": 5, "PET_NODE_RANK": 4}, 2),
    ],
)
def test_counts_on_a_node_with_gpus(dlrun, flags, variables, workers):
    assert len(plan(dlrun, flags, "rank", FOUR_GPUS | variables)) == workers


def test_the_prefix_names_hosts_and_redraws_a_bar_in_place(dlrun):
    done = run(
        dlrun, r"--simulate -N2 -t1 --log-dir logs --log-line-prefix-template '${hostname}/$rank ' printf 'a\rb\n'"
    )
    assert sorted(done.stdout_bytes.split(b"\n")) == [b"", b"sim0/0 a\rsim0/0 b", b"sim1/1 a\rsim1/1 b"]
    logs = list(dlrun.directory.glob("logs/none_*/attempt_0/0/stdout.log"))
    assert [log.read_bytes() for log in logs] == [b"a\rb\n"] * 2


def test_a_filter_sees_whole_lines(dlrun):
    dlrun.write(
        "w.py", "import os\nfor piece in b'ne', b'e' * 200_000, b'dle\\nhay\\n', b'last edle': os.write(1, piece)"
    )
    run(dlrun, "-t1 --log-dir logs --duplicate-stdout-filters edle w.py")
    (log,) = dlrun.directory.glob("logs/*/attempt_0/filtered_stdout.log")
    assert log.read_text() == f"[default0]:ne{'e' * 200_000}dle\n[default0]:last edle\n"


def test_a_redirected_rank_that_fails_is_still_heard(dlrun):
    done = run(dlrun, "-r3 sh -c 'echo why >&2; exit 3'", NO_GPUS | {"TMPDIR": dlrun.directory}, status=3)
    assert "why" in done.stderr
    (log,) = dlrun.directory.glob("torchelastic_*/none_*/attempt_0/0/stderr.log")
    assert log.read_text() == "why\n"


def test_the_module_needs_the_program(machine):
    shutil.copytree(PACKAGE_PATH / "dlrun", machine.directory / "a/b/c/dlrun")
    done = machine.run("env", "PATH=/absent", "PYTHONPATH=a/b/c", sys.executable, "-m", "dlrun", "w.py", status=127)
    assert "not on PATH" in done.stderr


def test_a_home_directory_after_an_equals_sign(dlrun):
    dlrun.write("home/vars", "A=b\n")
    assert run(dlrun, "--env-file=~/vars printenv A", {"HOME": dlrun.directory / "home"}).stdout == "b\n"


def test_horovods_recipe(dlrun):
    (dlrun.directory / "there").mkdir()
    done = run(
        dlrun,
        "--via local -np 3 -H a:2,b:2 -bind-to none -map-by slot -x NCCL_DEBUG=INFO -x PATH -mca pml ob1 "
        "--mca btl ^openib -mca mca_base_env_list 'A=a;' -genv A b -genv C=d --tag-output -wdir there "
        "--allow-run-as-root "
        "sh -c 'echo $DLRUN_HOST $NCCL_DEBUG $OMPI_MCA_pml $OMPI_MCA_btl $A$C ${PWD##*/}; echo e >&2'",
    )
    assert done.lines == [f"[1,{rank}]<stdout>:{host} INFO ob1 ^openib bd there" for rank, host in enumerate("aab")]
    assert sorted(done.stderr.splitlines()) == [f"[1,{rank}]<stderr>:e" for rank in range(3)]


@pytest.mark.parametrize(
    ("flags", "hosts"),
    [
        ("-np 4 -hostfile hosts", "aaab"),
        ("-np 4 -machinefile hosts -npernode 2", "aabb"),
        ("-f hosts -ppn 1", "ab"),
        ("-host a,b --map-by ppr:2:node:PE=4", "aabb"),
        ("-np 4 --hostfile hosts --map-by node", "aabb"),
        ("-np 5 -H a:1,b:1 --oversubscribe", "aaabb"),
        ("-np 3 -H a:1 -mca rmaps_base_oversubscribe 1", "aaa"),
        ("--hostfile hosts --ntasks=4", "aabb"),
        ("--hostfile hosts --ntasks-per-node 1 -u -K1 --export=ALL --mpi=pmix", "ab"),
    ],
)
def test_placement(dlrun, flags, hosts):
    dlrun.write("hosts", "a slots=3\nb slots=3\n")
    assert "".join(plan(dlrun, f"--via local {flags}", "host")) == hosts


def test_the_ssh_parameters_reach_ssh(dlrun):
    dlrun.write("client", '#!/bin/sh\necho "$@" >called; exit 255\n')
    run(dlrun, "-H far -mca plm_rsh_args '-p 12345' -mca plm_rsh_agent ./client true", status=125)
    assert (dlrun.directory / "called").read_text().startswith("-p 12345 ")


@pytest.mark.parametrize(
    ("flags", "seen"),
    [
        ("--gpus-per-task 1 --ntasks 2", ["0 0 0", "1 1 0"]),
        ("--gpus-per-task 2", ["0,1 0 0", "2,3 2 0"]),
        ("--gpus-per-task 1 --ntasks 2 --gpu-bind none", ["0,1,2,3 0 0", "0,1,2,3 1 1"]),
    ],
)
def test_gpus_per_task(dlrun, flags, seen):
    assert run(dlrun, f"{flags} sh -c 'echo $CUDA_VISIBLE_DEVICES $DLRUN_GPU $DLRUN_DEVICE'", FOUR_GPUS).lines == seen


@pytest.mark.parametrize(
    ("flags", "last"),
    [
        ("--cpus-per-task 4", [12, 13, 28, 29]),
        ("-bind-to core", [12, 13, 14, 15, 28, 29, 30, 31]),
        ("--numa-binding exclusive", [12, 13, 14, 15, 28, 29, 30, 31]),
        ("--numa-binding socket", [*range(8, 16), *range(24, 32)]),
        ("--cpu-bind=no", None),
    ],
)
def test_binding(dlrun, flags, last):
    assert plan(dlrun, flags, "cpus", describe(dlrun, server()))[3] == last


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--rdzv-conf close_timeout=3 true", "'close_timeout' has no effect"),
        (
            "--exit-barrier-timeout 5.5 --rdzv-conf=\"'timeout=5,close_timeout=5'\" true",
            "'close_timeout' has no effect",
        ),
        ("--duplicate-stdout-filters a true", "no effect without --tee"),
        ("-np 1 -N 1 true", "-N counts nodes"),
        ("--wait=60 true", "--wait has no effect"),
        ("--report-bindings true", "--dry-run shows"),
        ("-n2 torchrun w.py", "leave torchrun out"),
        ("-np 1 true : -np 2 false", "all workers run that one"),
    ],
)
def test_what_is_not_done_is_said(dlrun, flags, words):
    assert words in run(dlrun, f"--dry-run {flags}").stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--rdzv_backend etcd", "give c10d"),
        ("--rdzv-conf store_type=file", "store_type=tcp"),
        ("--rdzv-conf timeout", "KEY=VALUE"),
        ("--rdzv-endpoint a:b", "HOST:PORT"),
        ("--rdzv-endpoint ::1", "[IPV6]:PORT"),
        ("--logs-specs mine", "no Python plug-in"),
        ("--print-completion bash", "torchrun's --print-completion does not apply"),
        ("--master 1", "--master-addr, --master-port"),
        ("--node 2", "--node-rank, --node-timeout, --nodes"),
        ("--simul", "unknown option"),
        ("--nnodes 2 --node-rank 2", "--node-rank 2 is not among"),
        ("--nnodes 2 --standalone", "is for one node"),
        ("--nproc-per-node xpu", "or gpu, cpu or auto"),
        ("--signals-to-handle SIGALRM", "SIGUSR2"),
        ("--tee 0:4", "3 (both)"),
        ("--tee 3 --log-dir /dev/null/logs", "cannot write logs"),
        ("-N1 --min-nodes 2", "more than the job's 1 node"),
        ("--requeue=always", "framework"),
        ("--hang-timeout never", "or off"),
        ("-map-by ppr:2:socket", "ppr:N:node"),
        ("-rank-by node", "node by node"),
        ("-rankfile ranks", "mpirun's -rankfile does not apply"),
        ("-oversubscribe -np 1 true : -np 1", "':' between programs"),
        ("-wdir absent", "cannot enter the working directory"),
        ("--autotune", "HOROVOD_ variable"),
        ("-o log", "srun's -o does not apply"),
        ("--output=log", "--log-dir"),
        ("--export=NONE,A", "ALL, NONE, or a list"),
        ("--kill-on-bad-exit=0", "always ends"),
        ("--jobid 5", "the job that dlrun runs in"),
        ("--gpus-per-task 2 --ntasks 1", "--gpus-per-task 2 needs 2"),
    ],
)
def test_refusals(dlrun, flags, words):
    done = run(dlrun, f"{flags} echo ran", status=125)
    assert words in done.stderr
    assert "dlrun: hint: " in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize("variable", ["PET_NNODES", "PET_STANDALONE", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"])
def test_a_bad_variable_is_named(dlrun, variable):
    assert f"{variable} cannot be 'x'" in run(dlrun, "true", {variable: "x"}, status=125).stderr
