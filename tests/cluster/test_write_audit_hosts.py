"""The write guards where hosts have file systems of their own, as /tmp is in the test cluster."""

import json

from support.slurm import salloc

BOTH_GUARDS = ["--audit-writes", "--writer-only=model", "sh", "-c", "echo $RANK >model; echo >>log"]


def run(cluster, *argv, **options):
    """Returns the command and its report."""
    __tracebackhide__ = True
    done = cluster.run("dlrun", "--report=report.json", *argv, **options)
    return done, json.loads((cluster.directory / "report.json").read_text())


def test_equal_paths_conflict_only_on_one_file_system(ssh_cluster):
    script = """
        echo >>shared; [ $LOCAL_RANK != 0 ] || echo >/tmp/$DLRUN_JOB_ID-leaders
        [ $RANK = 1 ] || echo >/tmp/$DLRUN_JOB_ID-most"""
    _, report = run(ssh_cluster, "-H", "n1:2,n2:2", "--audit-writes", "sh", "-c", script)
    assert {it["path"]: (it["ranks"], it["hosts"]) for it in report["write_conflicts"]} == {
        f"{ssh_cluster.directory}/shared": ([0, 1, 2, 3], ["n1", "n2"]),
        f"/tmp/{report['job_id']}-most": ([2, 3], ["n2"]),
    }


def test_a_file_system_that_each_host_mounts_for_itself_is_one(ssh_cluster, faulty_fs):
    _, report = run(ssh_cluster, "-H", "n1,n2", "--audit-writes", "sh", "-c", f"echo >>{faulty_fs.mount_point}/log")
    assert [it["hosts"] for it in report["write_conflicts"]] == [["n1", "n2"]]


def test_a_removal_on_another_hosts_disk_explains_nothing(ssh_cluster):
    script = """
        file=/tmp/$DLRUN_JOB_ID; [ $RANK = 1 ] || { touch $file; rm $file; exec touch removed; }
        until [ -e removed ]; do sleep 0.02; done; unlink $file"""
    _, report = run(ssh_cluster, "-H", "n1,n2", "--audit-writes", "sh", "-c", script, status=1)
    assert (report["cause"]["rank"], report["cause"]["missing_file"], report["write_conflicts"]) == (1, None, [])


def test_with_a_directory_per_node_each_leader_writes_in_place(ssh_cluster):
    out = f"/tmp/{ssh_cluster.directory.name}"
    flags = ["-H", "n1:2,n2:2", f"--output-dir={out}", "--output-per-node", "--writer-only={output_dir}"]
    done, report = run(ssh_cluster, *flags, "sh", "-c", f"echo $RANK >{out}/log")
    assert [ssh_cluster.run("cat", f"{out}/log", host=host).stdout for host in ["n1", "n2"]] == ["0\n", "2\n"]
    assert report["writer_only"]["diverted"][0]["ranks"] == [1, 3]
    assert "warning" not in done.stderr


def check_both_guards(cluster):
    report = json.loads((cluster.directory / "report.json").read_text())
    assert (cluster.directory / "model").read_text() == "0\n"
    assert report["writer_only"]["diverted"][0]["ranks"] == [1]
    conflicts = [(it["path"], it["hosts"]) for it in report["write_conflicts"]]
    assert conflicts == [(f"{cluster.directory}/log", ["n1", "n2"])]


def test_the_guards_work_under_slurm(slurm_cluster):
    slurm_cluster.run(*salloc("-w n[1-2]"), "dlrun", "--nproc-per-node=1", "--report=report.json", *BOTH_GUARDS)
    check_both_guards(slurm_cluster)


def test_the_guards_work_in_a_joined_job(ssh_cluster):
    command = ["dlrun", "--nnodes=2", "--master-addr=n1", "--report=report.json"]
    env = {"DLRUN_SECRET": "only the nodes of this job know it"}
    jobs = [
        ssh_cluster.start(*command, f"--node-rank={rank}", *BOTH_GUARDS, host=f"n{rank + 1}", env=env)
        for rank in [0, 1]
    ]
    for job in jobs:
        job.wait()
    check_both_guards(ssh_cluster)
