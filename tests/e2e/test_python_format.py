"""A Python world of one has its own code for the files on disk. It must agree with dlrun and dlrun-out."""

import json
import shutil
import signal

import pytest

from support import ROOT, wait_until

SAVE_TWO = """
        for step in [1, 2]:
            with job.checkpoint(step, {"loss": 1 / step, "odd": float("inf")}) as directory:
                folder = directory / str(job.rank) / "é"
                folder.mkdir(parents=True)
                (folder / os.fsdecode(b"\\xff\\n")).write_text(f"step {step}")
                (folder / "empty").touch()
                (folder / "link").symlink_to("empty")
"""


def resume_from(scripts):
    done = scripts.check("job.is_writer and print('from', job.resume_from)")
    return done.stdout.split("from ")[1].splitlines()[0], done.stderr


def edit_manifest(manifest, **changes):
    path = manifest["directory"] / "dlrun-manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def shard(manifest):
    return manifest["directory"] / "0/é/\udcff\n"


def test_each_resumes_from_the_other(python_alone, python_job):
    for saver, resumer in [(python_alone, python_job), (python_job, python_alone), (python_alone, python_job)]:
        saver.check(SAVE_TWO)
        assert resume_from(resumer)[0] == str(saver.manifests()[-1]["directory"])
        saver.run("dlrun-out", "verify", "out")
    manifests = python_job.manifests()
    assert [manifest["sequence"] for manifest in manifests] == [1, 2, 3, 4, 5, 6]
    listing = python_job.run("dlrun-out", "ls", "out").stdout
    assert all(manifest["directory"].name in listing for manifest in manifests)
    by_python, by_job = manifests[0], manifests[2]
    assert by_python.keys() == by_job.keys() - {"run"}  # The job began again at step 1.
    assert by_python["metrics"] == by_job["metrics"]
    assert by_python["files"] == by_job["files"][:2]


@pytest.mark.parametrize(
    "damage",
    [
        lambda manifest: shard(manifest).unlink(),
        lambda manifest: shard(manifest).write_text("short"),
        lambda manifest: shard(manifest).write_text("step X"),
        lambda manifest: (manifest["directory"] / "dlrun-manifest.json").unlink(),
        lambda manifest: (manifest["directory"] / "dlrun-manifest.json").write_text('{"version":1,"st'),
        lambda manifest: edit_manifest(manifest, files=[{"path": "../../checkpoints", "size": 0}]),
        lambda manifest: edit_manifest(manifest, sequence="2"),
    ],
    ids=["missing", "size", "hash", "no-manifest", "cut-manifest", "escape", "wrong-type"],
)
def test_damage_is_skipped_loudly_and_never_means_a_fresh_start(python_alone, python_job, damage):
    python_job.check(SAVE_TWO, "--checksum")
    older, newer = python_job.manifests()
    damage(newer)
    path, stderr = resume_from(python_alone)
    assert path == str(older["directory"]) == python_alone.run("dlrun-out", "latest", python_alone.out).stdout.strip()
    assert f"skipping the damaged checkpoint {newer['directory']}" in stderr
    damage(older)
    python_alone.check("""
        with raises(dlrun.FileSystemError, "every checkpoint is damaged"):
            job.resume_from
    """)


def test_unknown_keys_and_folders_are_ignored_but_a_later_version_is_not(python_alone):
    python_alone.check(SAVE_TWO)
    older, newer = python_alone.manifests()
    edit_manifest(newer, novelty=[1])
    python_alone.write("out/checkpoints/step-5/mine", "")
    assert resume_from(python_alone) == (str(newer["directory"]), "")
    edit_manifest(older, version=2)
    python_alone.check("""
        for call in [lambda: job.resume_from, lambda: job.begin_checkpoint(3)]:
            with raises(dlrun.FileSystemError, "later release", "version 2"):
                call()
    """)
    assert not python_alone.leftovers()


@pytest.mark.parametrize(
    ("changes", "chosen"), [({}, 1), ({"step": 1}, 0), ({"part": {"node_rank": 0, "count": 2}}, 0)], ids=str
)
def test_a_marked_manifest_counts_unless_it_is_a_copy_or_one_part(python_alone, changes, chosen):
    python_alone.check(SAVE_TWO)
    manifests = python_alone.manifests()
    edit_manifest(manifests[1], **changes)
    python_alone.write(f"out/.dlrun/open/{manifests[1]['directory'].name}", "")
    assert resume_from(python_alone) == (str(manifests[chosen]["directory"]), "")


def test_a_killed_save_is_debris_that_a_job_clears(python_alone, python_job):
    python_alone.start_script("""
        with job.checkpoint(1) as directory:
            (directory / "half").touch()
            os.kill(os.getpid(), signal.SIGKILL)
    """).wait(-signal.SIGKILL)
    assert resume_from(python_alone) == ("None", "")
    assert resume_from(python_job)[0] == "None"
    assert not list(python_job.out.glob("checkpoints/*"))


def test_the_sample_of_format_1_opens(python_alone):
    shutil.copytree(ROOT / "tests/samples/output-v1", python_alone.out)
    path, _ = resume_from(python_alone)
    assert "/checkpoints/step-" in path
    assert path == python_alone.run("dlrun-out", "latest", python_alone.out).stdout.strip()
    python_alone.check("with job.checkpoint(0) as directory: (directory / 'file').touch()")
    assert "step-00000000-" in python_alone.run("dlrun-out", "latest", "out").stdout


def test_a_live_jobs_directory_is_refused(python_alone, python_job):
    job = python_job.start_script("print('id', job.id); await_file('over')")
    job_id = job.wait_for(r"^id (\S+)$")[0]
    python_alone.check(f"""
        with raises(dlrun.FileSystemError, "in use by job {job_id}"):
            job.begin_checkpoint(1)
        job.write_text("notes", "needs no claim")
    """)
    python_alone.write("over", "")
    job.wait()


def test_the_directory_is_held_only_while_a_checkpoint_is_open(python_alone, dlrun):
    script = python_alone.start_script("""
        with job.checkpoint(1):
            print("id", job.id)
            await_file("refused")
        print("committed")
        await_file("over")
    """)
    [job_id] = script.wait_for(r"^id (\S+)$")
    assert f"in use by job {job_id}" in dlrun.run("--output-dir", "out", "true", status=125).stderr
    dlrun.write("refused", "")
    script.wait_for("^committed$")
    dlrun.run("--output-dir", "out", "true")
    dlrun.write("over", "")
    script.wait()


def foreign_claim(beat):
    record = {"version": 1, "job": "far", "host": "n9", "agent": 0, "boot": "other", "token": "t", "beat": beat}
    return json.dumps(record).ljust(511) + "\n"


def test_another_machines_claim_is_alive_while_it_is_renewed(python_alone):
    claim = python_alone.write("out/.dlrun/claims/4", foreign_claim(1))
    script = python_alone.start_script("job.begin_checkpoint(1).commit()")
    script.wait_for("claimed by job far on n9", stream="stderr")
    with claim.open("r+") as file:
        file.write(foreign_claim(2))
    assert "in use by job far on n9" in script.wait(1).stderr
    python_alone.check("import dlrun._standalone.lease as lease; lease._EXPIRY = 0.1; job.begin_checkpoint(1).commit()")
    assert not python_alone.leftovers()


def test_the_claim_is_renewed_and_its_loss_stops_the_commit(python_alone):
    script = python_alone.start_script("""
        with raises(dlrun.FileSystemError, "lost its claim"), job.checkpoint(1):
            print("open")
            await_file("taken")
    """)
    script.wait_for("^open$")
    claim = python_alone.out / ".dlrun/claims/1"
    first = claim.read_bytes()
    wait_until(lambda: claim.read_bytes() != first, "a renewal")
    successor = python_alone.write("out/.dlrun/claims/2", foreign_claim(1))
    claim.unlink()
    python_alone.write("taken", "")
    script.wait()
    assert not python_alone.manifests()
    assert python_alone.leftovers() == [successor]


def test_a_late_renewal_leaves_the_next_claim_alone(python_alone):
    python_alone.check("""
        import dlrun._standalone.lease as lease
        renewing, succeeded = threading.Event(), threading.Event()

        def hold_up_the_renewal(event, details):
            if event == "open" and "+" in str(details[1]) and threading.current_thread() != threading.main_thread():
                renewing.set()
                succeeded.wait()

        sys.addaudithook(hold_up_the_renewal)
        lease._BEAT_INTERVAL = 0.01
        with job.checkpoint(1):
            renewing.wait()
            [renewer] = [thread for thread in threading.enumerate() if thread.name == "dlrun-claim"]
        lease._BEAT_INTERVAL = 600
        with job.checkpoint(2):
            succeeded.set()
            renewer.join()
    """)
    assert [manifest["step"] for manifest in python_alone.manifests()] == [1, 2]
