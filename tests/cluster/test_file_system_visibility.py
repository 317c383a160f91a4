"""One node sees changes late. Rank 0, the writer, is on n1 and rank 1 on n2."""

import pytest

HOSTS = ["n1", "n2"]


def held_until_healed(fs, job, expression, host, path, *ranks):
    """The results of an order that must not end while `host` keeps looking for `path` in vain."""
    with fs.awaiting(host, "opendir", path, "*", count=6):
        order = job.order(expression, *ranks)
    assert not job.has_result(order), job.command
    fs.heal()
    return job.results(order)


def test_a_node_that_sees_the_directory_and_the_checkpoint_late_at_the_start(faulty_fs):
    faulty_fs.freeze("n2", "*")
    with faulty_fs.awaiting("n2", "stat", "", "2", count=20):
        job = faulty_fs.start("--checksum")
    faulty_fs.heal()
    assert job.do("save(1)") == 1
    faulty_fs.freeze("n2", "/checkpoints/*/*")
    job.do("begin(2)")
    assert held_until_healed(faulty_fs, job, "commit()", "n2", "/checkpoints/step-00000002-*") == [2, 2]
    job.finish()

    hidden = next(faulty_fs.truth.glob("checkpoints/step-00000002-*/shard0"))
    hidden.rename(faulty_fs.truth / "aside")
    faulty_fs.freeze("n2", "/checkpoints/*")
    (faulty_fs.truth / "aside").rename(hidden)
    job = faulty_fs.start("--checksum")
    assert held_until_healed(faulty_fs, job, "resumed()", "n2", "/checkpoints/step-00000002-*") == [2, 2]
    assert "damaged" not in job.finish()


def test_ranks_get_the_folder_only_when_their_node_sees_it(faulty_fs):
    job = faulty_fs.start()
    assert job.do("save(1)") == 1
    faulty_fs.freeze("n2", "/checkpoints/*")
    assert held_until_healed(faulty_fs, job, "save(2)", "n2", "/checkpoints") == [2, 2]
    job.do("begin(3)")
    faulty_fs.freeze("n2", "/checkpoints/*/dlrun-manifest.json")
    assert held_until_healed(faulty_fs, job, "commit()", "n2", "/checkpoints/step-00000003-*") == [3, 3]
    job.finish()


@pytest.mark.parametrize("host", HOSTS)
def test_a_commit_waits_for_a_node_that_sees_no_shard_or_half_of_one(faulty_fs, host):
    job = faulty_fs.start("--keep-last", "1", "--checksum")
    other_rank = 1 - HOSTS.index(host)
    job.do("job.id")
    faulty_fs.freeze(host, "/checkpoints/*/shard?")
    job.do("begin(1)")
    assert held_until_healed(faulty_fs, job, "commit()", host, "/checkpoints/step-00000001-*") == [1, 1]

    job.do("begin(2)")
    job.do("(handle.directory / f'shard{job.rank}').write_text('half')", other_rank)
    faulty_fs.freeze(host, "/checkpoints/*/shard?")
    job.do("(handle.directory / f'shard{job.rank}').write_text(shard(2, job.rank))", other_rank)
    assert held_until_healed(faulty_fs, job, "commit()", host, "/checkpoints/step-00000002-*") == [2, 2]
    assert job.finish() == ""
    assert faulty_fs.resumed_step("--checksum") == 2


@pytest.mark.parametrize("host", HOSTS)
def test_after_a_barrier_every_node_sees_what_was_published(faulty_fs, host):
    job = faulty_fs.start()
    job.do("job.id")
    changes = [("file", "new name"), ("file", "another size"), ("tree", {"a": "1"}), ("tree", {"a": "22", "b": "3"})]
    for name, content in changes:
        faulty_fs.freeze(host, f"/{name}*")
        job.do(f"publish({name!r}, {content!r})", 1 - HOSTS.index(host))
        results = held_until_healed(faulty_fs, job, f"job.barrier('b') or read({name!r})", host, "")
        assert results == [content, content]
    job.finish()


def test_a_barrier_refreshes_a_cache_that_shows_no_sign_of_being_old(faulty_fs):
    job = faulty_fs.start()
    job.do("publish('latest', 'step 100'), publish('tree', {'a': '1'}), publish('doomed', '')", 0)
    job.do("job.barrier('b')")
    for change, look, expected in [
        ("publish('latest', 'step 200')", "read('latest')", "step 200"),
        ("publish('tree', {'a': '2'})", "(out / 'tree/a').read_text()", "2"),
        ("job.remove('doomed')", "(out / 'doomed').exists()", False),
    ]:
        faulty_fs.heal()
        faulty_fs.freeze("n2", "/[!.]*", until_opened=True)
        job.do(change, 0)
        assert job.do(look, 1) != expected
        assert job.do(f"job.barrier('b') or {look}") == expected
    job.finish()


@pytest.mark.parametrize("host", HOSTS)
def test_after_a_once_every_node_sees_its_files(faulty_fs, host):
    job = faulty_fs.start()
    job.do("job.id")
    works = {"deep/published": "publish('deep/published', 'text')", "plain": "(out / 'plain').write_text('text')"}
    for name, work in works.items():
        faulty_fs.freeze(host, f"/{name}")
        with faulty_fs.awaiting(host, "stat", f"/{name}", "2", count=6):
            job.do(f"once({name!r}, lambda: {work})", 1 - HOSTS.index(host))
        expression = f"once({name!r}) and read({name!r})"
        assert held_until_healed(faulty_fs, job, expression, host, "", HOSTS.index(host)) == ["text"]
    job.finish()


def test_a_writer_with_an_old_cache_resumes_the_newest_and_remembers_a_once(faulty_fs):
    faulty_fs.prepare(1)
    faulty_fs.freeze("n2", until_opened=True)
    job = faulty_fs.start(hosts=["n1"], ranks_per_node=2)
    assert job.do("save(2)") == 2
    first_job = job.do("once('work')")
    job.finish()
    job = faulty_fs.start(hosts=["n2", "n1"])
    assert (job.do("once('work')", 0), job.do("resumed()")) == (first_job, 2)
    assert "damaged" not in job.finish()


def test_timeouts_name_the_node_that_does_not_see(faulty_fs):
    job = faulty_fs.start()
    job.do("job.id")
    faulty_fs.freeze("n2", "/file")
    job.do("publish('file', 'text')", 0)
    message = job.do("job.barrier('b', timeout=0.5)")
    assert message.startswith("WaitTimeoutError: barrier 'b' timed out")
    assert "the file system on n2" in message
    assert held_until_healed(faulty_fs, job, "job.barrier('b') or read('file')", "n2", "") == ["text", "text"]
    job.finish()
