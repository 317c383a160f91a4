"""The write guards where hosts have file systems of their own, as /tmp is in the test cluster."""

import json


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
