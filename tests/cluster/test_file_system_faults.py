"""A file system that is full, read-only, or lacks rename or fsync. Rank 0, the writer, is on n1 and rank 1 on n2."""

import errno

import pytest

from support.processes import wait_until

NO_SPACE = "No space left on device"


def assert_mentions(message, *parts):
    __tracebackhide__ = True
    assert [part for part in map(str, parts) if part not in str(message)] == [], message


@pytest.mark.parametrize("what", ["blocks", "inodes"])
def test_a_disk_that_is_full_at_the_start(small_disk, what):
    small_disk.fill(what)
    assert_mentions(small_disk.refusal(), "on n1", small_disk.out, NO_SPACE, "df -i")
    small_disk.make_room()
    small_disk.prepare(1)
    small_disk.fill(what)
    assert_mentions(small_disk.refusal(), "on n1", small_disk.out, NO_SPACE, "df -i")
    assert small_disk.debris() == []
    small_disk.make_room()
    assert small_disk.resumed_step() == 1


@pytest.mark.parametrize("what", ["blocks", "inodes"])
def test_a_disk_that_fills_during_the_job(small_disk, what):
    job = small_disk.start("--keep-last", "1", "--checksum")
    assert job.do("save(1)") == 1
    job.do("publish('config', 'old')", 0)

    job.do("begin(2)")
    small_disk.fill(what)
    assert_mentions(job.do("commit()"), "FileSystemError: step 2 was not committed", "on n1", NO_SPACE, "df -i")
    wait_until(lambda: len(small_disk.debris()) == 1, "all but the claim to be cleared away")

    small_disk.fill(what)
    for result in job.results(job.order("save(3)")):
        assert_mentions(result, NO_SPACE)
    wait_until(lambda: len(small_disk.debris()) == 1, "all but the claim to be cleared away")
    small_disk.fill(what)
    assert_mentions(job.do("job.write_text('config', 'new')", 0), "FileSystemError", "config", NO_SPACE)
    assert job.do("once('work')") == job.do("job.id")
    assert job.do("read('config')") == "old"
    assert small_disk.committed_steps() == [1]

    small_disk.make_room()
    assert job.do("save(4)") == 4
    assert_mentions(job.finish(), "once 'work' will run again after a restart", NO_SPACE)
    assert (small_disk.committed_steps(), small_disk.debris()) == ([4], [])


def test_a_directory_that_is_read_only_at_the_start(small_disk):
    small_disk.prepare(1)
    for host in ["n1", "n2"]:
        small_disk.remount(host, "ro")
        message = small_disk.refusal()
        assert_mentions(message, f"{host}: cannot write", small_disk.out, "Read-only file system")
        small_disk.remount(host, "rw")
    for folder in [".", "checkpoints"]:
        small_disk.cluster.run("chmod", "a-w", small_disk.out / folder, host="n1")
        message = small_disk.refusal(hosts=["n1"])
        assert_mentions(message, "n1: cannot write", small_disk.out / folder, "Permission denied", "permissions")
        small_disk.cluster.run("chmod", "u+w", small_disk.out / folder, host="n1")
    assert small_disk.debris() == []
    assert small_disk.resumed_step() == 1


def test_a_node_whose_mount_turns_read_only(small_disk):
    job = small_disk.start("--keep-last", "1")
    assert job.do("save(1)") == 1
    job.do("publish('config', 'old')", 1)
    small_disk.remount("n2", "ro")
    writer, other = job.results(job.order("save(2)"))
    assert_mentions(writer, "step 2 was not committed", "rank 1 on n2", "Read-only file system")
    assert_mentions(other, "OSError", "Read-only file system")
    assert_mentions(job.do("publish('config', 'new')", 1), "on n2", "config", "Read-only file system")
    assert_mentions(job.do("job.remove('config')", 1), "on n2", "config", "Read-only file system")
    assert job.do("once('work')", 1) == job.do("job.id")
    assert job.do("read('config')") == "old"
    assert_mentions(job.finish(), "once 'work' will run again after a restart: on n2", "Read-only file system")
    assert (small_disk.committed_steps(), small_disk.debris()) == ([1], [])


def test_write_permission_taken_away_during_the_job(small_disk):
    job = small_disk.start("--keep-last", "1")
    assert job.do("save(1)") == 1
    job.do("publish('config', 'old')", 0)
    job.do("begin(2)")
    small_disk.cluster.run("chmod", "-R", "a-w", small_disk.out, host="n1")
    assert_mentions(job.do("commit()"), "step 2 was not committed", "on n1", "Permission denied", "permissions")
    assert_mentions(job.do("save(3)"), "step 3 was not committed", "on n1", "Permission denied")
    assert_mentions(job.do("publish('config', 'new')", 0), "config", "Permission denied")
    assert job.do("read('config')") == "old"
    job.finish()
    small_disk.cluster.run("chmod", "-R", "u+w", small_disk.out, host="n1")
    assert small_disk.resumed_step() == 1
    assert small_disk.debris() == []


def test_only_publish_needs_rename_and_nothing_needs_locks_or_folder_flushes(faulty_fs):
    faulty_fs.fail("rename", errno.ENOSYS)
    faulty_fs.fail("flock", errno.ENOLCK)
    faulty_fs.fail("fsyncdir", errno.EINVAL)
    job = faulty_fs.start("--keep-last", "2", "--checksum")
    for step in [1, 2, 3]:
        assert job.do(f"save({step})") == step
    first_job = job.do("once('work')")
    for content in ["'text'", "{'file': 'text'}"]:
        assert_mentions(job.do(f"publish('model', {content})", 1), "on n2", faulty_fs.out / "model", "cannot rename")
    assert job.finish() == ""
    assert (faulty_fs.committed_steps(), faulty_fs.debris()) == ([2, 3], [])
    assert not (faulty_fs.truth / "model").exists()

    job = faulty_fs.start("--checksum")
    assert (job.do("resumed()"), job.do("once('work')")) == (3, first_job)
    job.finish()


def test_a_failed_rename_keeps_what_was_published(faulty_fs):
    job = faulty_fs.start()
    job.do("publish('file', 'old'), publish('folder', {'a': 'older'}), publish('folder', {'b': 'old'})", 0)
    for error in [errno.EPERM, errno.EXDEV, errno.EOPNOTSUPP]:
        faulty_fs.heal()
        faulty_fs.fail("rename", error)
        assert_mentions(job.do("publish('file', 'new')", 0), "cannot publish", "rename")
        assert_mentions(job.do("publish('folder', {'c': 'new'})", 0), "cannot publish", "rename")
        assert job.do("read('file'), read('folder')") == ["old", {"b": "old"}]
    assert job.do("job.remove('folder')") is None
    assert not (faulty_fs.truth / "folder").exists()
    assert job.finish() == ""
    assert faulty_fs.debris() == []


def test_a_failed_flush_or_read_is_never_acknowledged(faulty_fs):
    job = faulty_fs.start("--keep-last", "1", "--checksum")
    assert job.do("save(1)") == 1
    job.do("publish('config', 'old')", 1)
    faults = [
        ("n2", "fsync", "/shard1"),
        ("n1", "fsync", "/dlrun-manifest.json"),
        ("n1", "write", "/dlrun-manifest.json"),
        ("n2", "fsyncdir", ""),
        ("n2", "read", "/shard?"),
    ]
    for step, (host, operation, file) in enumerate(faults, 2):
        faulty_fs.fail(operation, errno.EIO, f"/checkpoints/step-*{step}-????????{file}", host)
        assert_mentions(job.do(f"save({step})"), f"step {step} was not committed: on {host}", "Input/output error")
        assert faulty_fs.committed_steps() == [1]

    faulty_fs.fail("fsync", errno.EIO)
    assert_mentions(job.do("publish('config', 'new')", 1), "on n2", "config", "Input/output error")
    assert job.do("read('config')") == "old"
    first_job = job.do("once('work')")
    assert_mentions(job.finish(), "once 'work' will run again after a restart", "Input/output error")
    assert faulty_fs.debris() == []

    faulty_fs.heal()
    job = faulty_fs.start()
    assert job.do("resumed()") == 1
    assert job.do("once('work')") == job.do("job.id") != first_job
    job.finish()


def test_a_checkpoint_that_cannot_be_pruned_costs_only_a_warning(faulty_fs):
    job = faulty_fs.start("--keep-last", "1")
    assert job.do("save(1)") == 1
    faulty_fs.fail("unlink", errno.EIO, "/checkpoints/*")
    assert job.do("save(2)") == 2
    assert_mentions(job.finish(), "could not be removed", "step-00000001", "Input/output error")
    faulty_fs.heal()
    job = faulty_fs.start("--keep-last", "1")
    assert (job.do("resumed()"), job.do("save(3)")) == (2, 3)
    job.finish()
    assert (faulty_fs.committed_steps(), faulty_fs.debris()) == ([3], [])


def test_a_checkpoint_that_cannot_be_read_at_resume_is_skipped_loudly_and_kept(faulty_fs):
    faulty_fs.prepare(1, 2, flags=["--checksum"])
    for host, file in [("n1", "dlrun-manifest.json"), ("n2", "shard?")]:
        faulty_fs.fail("read", errno.EIO, f"/checkpoints/step-00000002-*/{file}", host)
        job = faulty_fs.start("--checksum", "--keep-last", "1")
        assert job.do("job.resume_from.name").startswith("step-00000001")
        assert_mentions(job.finish(), "skipping 1 damaged checkpoint", "step-00000002", "Input/output error")
        faulty_fs.heal()
    faulty_fs.fail("read", errno.EIO, "/checkpoints/*")
    assert_mentions(faulty_fs.refusal(), "will not start from zero", "Input/output error")
    faulty_fs.heal()
    assert faulty_fs.resumed_step("--checksum") == 2


def test_the_order_of_flushes(faulty_fs):
    job = faulty_fs.start("--keep-last", "1", ranks_per_node=2)
    assert job.do("save(1)") == 1
    job.do("begin(2)")
    job.do("handle.commit(), (out / 'released').exists()")
    job.do("publish('config', 'text'), (out / 'published').exists()", 3)
    job.finish()

    folder = "/checkpoints/step-00000002-????????"
    [created] = faulty_fs.positions("n1", "create", f"{folder}/dlrun-manifest.json")
    for rank, host in enumerate(["n1", "n1", "n2", "n2"]):
        written = faulty_fs.positions(host, "write", f"{folder}/shard{rank}")[-1]
        assert written < faulty_fs.positions(host, "fsync", f"{folder}/shard{rank}")[0] < created
        assert any(written < flush < created for flush in faulty_fs.positions(host, "fsyncdir", folder))

    written = faulty_fs.positions("n1", "write", f"{folder}/dlrun-manifest.json")[-1]
    flushed = faulty_fs.positions("n1", "fsync", f"{folder}/dlrun-manifest.json")[0]
    durable = min(flush for flush in faulty_fs.positions("n1", "fsyncdir", folder) if flush > flushed)
    assert written < flushed < durable < faulty_fs.positions("*", "stat", "/released", "*")[0]
    assert durable < faulty_fs.positions("*", "unlink", "/checkpoints/step-00000001-*")[0]

    [renamed] = faulty_fs.positions("n2", "rename", "/config")
    assert faulty_fs.positions("n2", "fsync", "/.dlrun/staging/*/config")[0] < renamed
    returned = faulty_fs.positions("n2", "stat", "/published", "*")[0]
    assert any(renamed < flush < returned for flush in faulty_fs.positions("n2", "fsyncdir", ""))
