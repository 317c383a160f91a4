"""With a bare dlrun in a batch script, a stop is a chance to save. tests/vm has the same for proctrack/cgroup."""

import signal

import pytest

from support import stops, wait_until
from support.paths import ROOT
from support.stops import COMMAND, StoppedJob


@pytest.mark.parametrize("proctrack", ["linuxproc", "pgid"])
@pytest.mark.parametrize("stop", [stops.check_scancel, stops.check_time_limit, stops.check_preemption])
def test_the_save_the_last_lines_and_the_report_are_kept(shared_cluster, proctrack, stop):
    stop(shared_cluster(2, slurm=True, proctrack=proctrack, slurm_conf=stops.PREEMPTION))


@pytest.mark.parametrize(
    "script", [f"exec {COMMAND}", f"{COMMAND} & wait", f"bash -c '{COMMAND}; true'", f"srun {COMMAND}"], ids=range(4)
)
def test_other_scripts_keep_the_save_too(slurm_cluster, script):
    job = StoppedJob(slurm_cluster, script=script)
    slurm_cluster.run("scancel", job.id)
    job.await_end()
    assert len(list(slurm_cluster.directory.glob("run/checkpoints/step-00000001-*/dlrun-manifest.json"))) == 1
    assert job.report["status"] == "stopped"


@pytest.mark.parametrize("proctrack", ["linuxproc", "pgid"])
def test_a_program_under_a_wrapper_keeps_its_save(shared_cluster, proctrack):
    cluster = shared_cluster(2, slurm=True, proctrack=proctrack, slurm_conf=stops.PREEMPTION)
    job = StoppedJob(cluster, script=COMMAND.replace("python", """bash -c '"$@"; echo done' sh python""", 1))
    cluster.run("scancel", job.id)
    job.await_end()
    job.check_saved(1)


def test_data_loaders_live_until_their_rank_has_saved(shared_cluster, torch_python):
    cluster = shared_cluster(2, slurm=True, proctrack="linuxproc", slurm_conf=stops.PREEMPTION)
    loaders, log = ROOT / "tests" / "programs" / "recovery" / "loaders.py", cluster.directory / "log"
    cluster.write("job.sh", f"#!/bin/bash\ndlrun -n1 {torch_python} {loaders} fork\n")
    job = cluster.run("sbatch", "--parsable", "--output=log", "job.sh").stdout.strip()
    wait_until(lambda: log.exists() and "up\n" in log.read_text(), "the first batches")
    cluster.run("scancel", job)
    wait_until(lambda: not cluster.jobs(), log.read_text)
    assert "saved\n" in log.read_text()


def test_the_report_is_there_when_slurm_kills_ranks_that_take_too_long(make_cluster):
    cluster = make_cluster(2, slurm=True, slurm_conf=["KillWait=2"])
    job = StoppedJob(cluster, script=COMMAND + "00")
    cluster.run("scancel", job.id)
    job.await_end()
    assert job.report["status"] == "stopped"


def terminal_of(cluster):
    return next(process for process in cluster.processes("n1", "dlrun") if "--output-dir=run" in process.argv)


def test_sigterm_for_the_scripts_dlrun_stops_the_job_and_not_the_script(slurm_cluster):
    job = StoppedJob(slurm_cluster)
    terminal_of(slurm_cluster).send_signal(signal.SIGTERM)
    job.await_end()
    job.check_saved(1)
    assert "goes on with status 143" in job.log


@pytest.mark.parametrize(("victim", "status"), [("terminal", 137), ("head", 125), ("launcher", 125)])
def test_killing_any_of_dlruns_processes_leaves_nothing(slurm_cluster, victim, status):
    job = StoppedJob(slurm_cluster, script=f'{COMMAND}; echo "status $?"; exec sleep 600')
    head, launcher = [it for it in slurm_cluster.processes("n1", "dlrun") if it.argv[-1].startswith("--head=")]
    {"terminal": terminal_of(slurm_cluster), "head": head, "launcher": launcher}[victim].kill()
    wait_until(lambda: [process.name for process in slurm_cluster.processes()] == ["sleep"])
    assert f"status {status}" in job.log
    slurm_cluster.run("scancel", job.id)


def test_the_scripts_streams_and_status_are_the_jobs(slurm_cluster):
    job = "dlrun -n1 --report >(grep -o '\"failed\"' | head -1 >report) sh -c 'cat; echo error >&2; exit 7'"
    slurm_cluster.write("job.sh", f"#!/bin/bash\ntext=$(echo input | {job} 2>errors)\necho $? $text\n")
    slurm_cluster.run("sbatch", "--wait", "--output=log", "job.sh")
    assert (slurm_cluster.directory / "log").read_text() == "7 input\n"
    assert (slurm_cluster.directory / "errors").read_text().startswith("error\ndlrun: rank 0")
    assert (slurm_cluster.directory / "report").read_text() == '"failed"\n'


def test_a_job_runs_where_slurm_refuses_the_second_step(slurm_cluster):
    refuse = 'case "$*" in *--head=*) echo "srun: error: no more steps" >&2; exit 1;; esac; exec /usr/bin/srun "$@"'
    slurm_cluster.write("bin/srun", f"#!/bin/sh\n{refuse}\n")
    job = StoppedJob(slurm_cluster, script=f"trap : TERM; PATH=$PWD/bin:$PATH {COMMAND}")
    assert "no step of its own (srun: error: no more steps)" in job.log
    slurm_cluster.run("scancel", job.id)
    job.await_end()
    job.check_saved(1)
