"""The preloaded guard: every way to reach a file, and what a rank other than the writer sees."""

import json
import subprocess
import textwrap

import pytest

from programs.python import libc_writes
from support.paths import BUILD, ROOT

PRELUDE = """
import ctypes, glob, os, shutil, subprocess, sys, tempfile
from pathlib import Path
if os.environ["RANK"] == "0":
    sys.exit()

def as_writer(command):
    subprocess.run(["sh", "-c", command], env={"DLRUN_GUARD": ""}, check=True)
"""
PYTHON_PROGRAMS = {"PYTHONPATH": ROOT / "tests" / "programs" / "python", "PYTHONDONTWRITEBYTECODE": "1"}


def files(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def bystander(dlrun):
    """Runs a script as rank 1 under --writer-only, and returns its private files. out/kept is the writer's."""
    dlrun.write("out/kept", "theirs")

    def run(script, pattern="out", env=None):
        dlrun.write("script.py", PRELUDE + textwrap.dedent(script))
        run.done = dlrun.run("-n2", "--writer-only", pattern, "script.py", env=PYTHON_PROGRAMS | (env or {}))
        folders = list(dlrun.directory.glob(".dlrun/diverted/*/*/rank-1"))
        return files(folders[0] / str(dlrun.directory.resolve()).lstrip("/")) if folders else {}

    return run


def test_the_library_needs_only_libc():
    dynamic = subprocess.check_output(["readelf", "-d", BUILD / "lib" / "libdlrun-guard.so"], text=True)
    needed = {line.split("[")[1].split(".")[0] for line in dynamic.splitlines() if "NEEDED" in line}
    assert "libc" in needed
    assert {name for name in needed if not name.startswith("ld-")} <= {"libc", "libdl"}


def test_every_call_that_writes_is_diverted(dlrun, bystander):
    for name in libc_writes.NAMES:
        dlrun.write(f"out/{name}", "them")
    before = files(dlrun.directory / "out")
    own = bystander("import libc_writes; libc_writes.write_all()")
    assert files(dlrun.directory / "out") == before
    assert own == {f"out/{name}": "th" if "truncate" in name else "mine" for name in libc_writes.NAMES}


def test_every_call_that_writes_is_audited(dlrun):
    for name in libc_writes.NAMES:
        dlrun.write(f"out/{name}", "them")
    dlrun.write("script.py", "import libc_writes; libc_writes.write_all()")
    dlrun.run("-n2", "--audit-writes", "--report", "report.json", "script.py", env=PYTHON_PROGRAMS)
    conflicts = json.loads((dlrun.directory / "report.json").read_text())["write_conflicts"]
    assert {conflict["path"].rpartition("/")[2] for conflict in conflicts} == set(libc_writes.NAMES)


def test_every_call_that_looks_sees_the_ranks_own_file(bystander):
    assert bystander("""
        from libc_writes import call, libc
        Path("out/new").write_text("mine")
        as_writer("ln -s out/new link")
        room, here = ctypes.create_string_buffer(4096), os.open(".", os.O_RDONLY)
        for path in b"out/new", b"link", os.path.abspath("out/../link").encode():
            for name in "stat stat64 lstat lstat64 statfs statvfs statvfs64".split():
                call(name, path, room)
            for name in "__xstat __xstat64 __lxstat __lxstat64".split():
                call(name, 1, path, room)
            for name in "access eaccess euidaccess open __open_2".split():
                call(name, path, 0)
            call("fstatat64", here, path, room, 0)
            call("__fxstatat64", 1, here, path, room, 0)
            call("statx", here, path, 0, 0xFFF, room)
            call("faccessat", here, path, os.R_OK, 0)
            call("fopen", path, b"r", returns=ctypes.c_void_p)
            assert call("realpath", path, None, returns=ctypes.c_char_p) == os.path.abspath(b"out/new")
            assert open(path).read() == "mine"
        """) == {"out/new": "mine"}


def test_the_writers_files_survive_all_that_another_rank_does(dlrun, bystander):
    dlrun.write("out/old/shard", "theirs")
    before = (dlrun.directory / "out/kept").stat()
    bystander("""
        os.chmod("out/kept", 0); os.utime("out/kept", (1, 1)); os.rename("out/kept", "out/moved")
        from libc_writes import call
        call("lchmod", b"out/kept", 0); call("futimesat", -100, b"out/kept", None)
        call("lremovexattr", b"out/kept", b"user.absent")
        os.rename("out/kept", "outside"); os.unlink("out/kept"); os.unlink("out/gone"); os.rename("out/gone", "out/b")
        os.link("out/kept", "out/second"); Path("out/second").write_text("mine")
        os.rename("out/old", "out/older"); shutil.rmtree("out/old")
        subprocess.run("rm -r out/old; mv out/kept out/c; echo x >out/kept; rm out/kept", shell=True, check=True)
        assert Path("out/kept").read_text() == "theirs"
        """)
    assert files(dlrun.directory / "out") == {"kept": "theirs", "old/shard": "theirs"}
    after = (dlrun.directory / "out/kept").stat()
    assert (after.st_mode, after.st_mtime_ns, after.st_nlink) == (before.st_mode, before.st_mtime_ns, 1)
    assert not (dlrun.directory / "outside").exists()


def test_a_rank_never_reads_a_stale_copy(bystander):
    own = bystander("""
        assert open("out/kept", "r+").read() == "theirs"
        as_writer("printf newer >out/kept")
        assert open("out/kept").read() == open("out/kept", "r+").read() == "newer"
        as_writer("rm out/kept")
        assert not os.path.exists("out/kept") and os.listdir("out") == []
        as_writer("printf newest >out/kept")
        with open("out/kept", "a") as file:
            file.write(" and mine")
        assert open("out/kept").read() == "newest and mine"
        """)
    assert own == {"out/kept": "newest and mine"}


def test_a_listing_shows_both_ranks_files_once(dlrun, bystander):
    own = bystander("""
        os.makedirs("out/run/sub")
        for name in "kept", "mine", "run/events.out.tfevents.1":
            Path("out", name).write_text("mine")
        as_writer("mkdir out/run; touch out/run/theirs")
        wanted = ["out/kept", "out/mine", "out/run", "out/run/events.out.tfevents.1", "out/run/sub", "out/run/theirs"]
        assert sorted(glob.glob("out/**/*", recursive=True)) == wanted
        assert sorted(subprocess.check_output("find out -mindepth 1", shell=True, text=True).split()) == wanted
        os.chdir("out/run/sub")
        assert open("../theirs").read() == "" and open("../../kept").read() == "mine"
        Path("../../../outside").write_text("everyone's")
        Path(os.getcwd(), "last").write_text("mine")
        assert os.listdir("../sub") == ["last"]
        """)
    assert set(own) == {"out/kept", "out/mine", "out/run/events.out.tfEvents.1", "out/run/sub/last"}
    assert (dlrun.directory / "outside").read_text() == "everyone's"


def test_a_walk_through_the_private_folder_ends_and_harms_nothing(dlrun, bystander):
    bystander(
        """
        Path("out/mine").write_text("mine")
        assert len(list(os.fwalk("."))) < 40
        shutil.rmtree(".dlrun")
        """,
        pattern=str(dlrun.directory),
    )
    assert files(dlrun.directory / "out") == {"kept": "theirs"}


def test_links_lead_in_and_out_of_the_pattern(dlrun, bystander):
    (dlrun.directory / "elsewhere").mkdir()
    (dlrun.directory / "out/away").symlink_to("../elsewhere")
    (dlrun.directory / "out/null").symlink_to("/dev/null")
    (dlrun.directory / "into").symlink_to("out")
    own = bystander("""
        for name in "out/away/a", "into/b", "out/null":
            Path(name).write_text("mine")
        os.makedirs("out/away", exist_ok=True)
        os.symlink("../elsewhere", "out/latest")
        assert open("out/latest/a").read() == open("elsewhere/a").read() == open("out/b").read() == "mine"
        """)
    assert own == {"elsewhere/a": "mine", "out/b": "mine"}
    assert files(dlrun.directory / "elsewhere") == {}


def test_temporary_files_arrive_from_any_file_system(dlrun, bystander):
    own = bystander("""
        from libc_writes import call
        far = tempfile.NamedTemporaryFile("w", dir="/dev/shm", delete=False)
        far.write("far"); far.close()
        os.replace(far.name, "out/far")
        assert not os.path.exists(far.name)
        for name, rest in ("mkstemp", ()), ("mkostemp64", (0,)), ("mkstemps", (0,)):
            pattern = ctypes.create_string_buffer(b"out/XXXXXX")
            os.write(call(name, pattern, *rest), b"near")
            os.rename(pattern.value, f"out/{name}")
        pattern = ctypes.create_string_buffer(b"out/XXXXXX")
        os.listdir(call("mkdtemp", pattern, returns=ctypes.c_char_p))
        """)
    assert own == {"out/far": "far", "out/mkstemp": "near", "out/mkostemp64": "near", "out/mkstemps": "near"}
    assert [path.name for path in (dlrun.directory / "out").iterdir()] == ["kept"]


@pytest.mark.parametrize("place", [".", "/dev/shm"])
def test_a_temporary_folder_of_the_ranks_own_is_moved(dlrun, bystander, place):
    own = bystander(f"""
        from libc_writes import call
        pattern = ctypes.create_string_buffer(b"{place}/XXXXXX")
        made = [tempfile.mkdtemp(dir="{place}"), call("mkdtemp", pattern, returns=ctypes.c_char_p).decode(),
                subprocess.check_output(["mktemp", "-dp", "{place}"], text=True).strip()]
        for number, folder in enumerate(made):
            os.mkdir(f"{{folder}}/sub"); Path(folder, "sub/a.tfevents").write_text("mine")
            os.symlink("sub", f"{{folder}}/link")
            shutil.move(folder, f"out/{{number}}")
            as_writer(f"mkdir -p out/{{number}}/sub; echo theirs >out/{{number}}/sub/a.tfevents")
            assert not os.path.exists(folder) and Path(f"out/{{number}}/link/a.tfevents").read_text() == "mine"
        """)
    assert own == {f"out/{number}/sub/a.tfEvents": "mine" for number in range(3)}


def test_any_other_folder_stays_and_its_copy_gives_way_to_the_writers(bystander):
    assert bystander("""
        def stage(text):
            os.makedirs("new/sub", mode=0o700); Path("new/sub/a").write_text(text); Path("new/b").write_text(text)
        stage("half")
        os.rename("new", "out/saved")
        assert Path("out/saved/sub/a").read_text() == Path("new/sub/a").read_text() == "half"
        Path("out/saved/b").write_text("mine")
        as_writer("printf whole >new/sub/a; mv new out/saved")
        assert Path("out/saved/sub/a").read_text() == "whole"

        stage("first")
        os.rename("new", "out/latest")
        as_writer("mv new out/latest")
        stage("second")
        as_writer("mv out/latest out/previous; mv new out/latest")
        os.rename("new", "out/latest")
        assert Path("out/latest/sub/a").read_text() == "second"
        """) == {"out/saved/b": "mine"}


def test_a_ranks_own_files_follow_their_folder(dlrun, bystander):
    script = """
        os.makedirs("first/sub"); Path("first/sub/a.pt").write_text("mine"); Path("first/b").write_text("everyone's")
        os.rename("first", "second")
        assert Path("second/sub/a.pt").read_text() == "mine" and not os.path.exists("first/sub/a.pt")
        os.rename("second", "third.pt")
        assert Path("third.pt/sub/a.pt").read_text() == "mine"
        """
    assert bystander(script, pattern="*.pt") == {"third.pt/sub/a.pt": "mine", "third.pt/b": "everyone's"}


def test_a_tree_that_has_gone_is_not_shown_but_can_be_removed_as_documented(dlrun, bystander):
    dlrun.write("out/old/shard", "theirs")
    bystander("""
        (found,) = glob.glob("out/o*")
        as_writer("rm -r out/old")
        assert not os.path.lexists(found)
        shutil.rmtree(found, ignore_errors=True); subprocess.run(["rm", "-rf", found], check=True); os.rmdir(found)
        """)


@pytest.mark.parametrize("name", ["old", "old (deleted)"])
def test_an_open_folder_still_matches_when_the_writer_has_removed_it(dlrun, bystander, name):
    dlrun.write(f"{name}/shard", "theirs")
    script = f"""
        folder = os.open("{name}", os.O_RDONLY)
        Path("{name}/mine").write_text("mine")
        os.unlink("shard", dir_fd=folder)
        as_writer("rm '{name}/shard' && rmdir '{name}'")
        os.unlink("shard", dir_fd=folder); os.unlink("mine", dir_fd=folder); os.rmdir("{name}")
        """
    assert bystander(script, pattern=name) == {}


def test_children_are_guarded_whatever_their_environment(dlrun, bystander):
    own = bystander(f"""
        write = lambda name: ["sh", "-c", f"printf mine >out/{{name}}"]
        subprocess.run(write("clean"), env={{}}, check=True)
        subprocess.run(["env", "-i", *write("env")], check=True)
        os.wait() if os.posix_spawnp("sh", write("spawn"), {{"LD_PRELOAD": ""}}) else None
        redirect = [(os.POSIX_SPAWN_OPEN, 1, "out/action", os.O_WRONLY | os.O_CREAT, 0o644)]
        os.wait() if os.posix_spawnp("printf", ["printf", "mine"], {{}}, file_actions=redirect) else None
        if os.fork() == 0:
            ctypes.CDLL(None).execle(b"/bin/sh", *map(str.encode, write("execle")), None, (ctypes.c_char_p * 1)())
        os.wait()
        Path("out/script").write_text("#!/bin/sh\\nexit 0\\n"); os.chmod("out/script", 0o755)
        subprocess.run(["out/script"], check=True); os.remove("out/script")
        subprocess.run(["guarded_static"], env={{"PATH": "{BUILD}/tests"}}, check=True)
        """)
    assert own == {f"out/{name}": "mine" for name in ["clean", "env", "spawn", "action", "execle"]}
    assert files(dlrun.directory / "out") == {"kept": "theirs"}
    assert "guarded_static" in bystander.done.stderr


def test_the_cpp_library_is_guarded(dlrun, bystander):
    own = bystander(f"os.execv('{BUILD}/tests/guarded_streams', ['streams'])")
    assert sorted(bystander.done.stdout.split()) == ["mine", "out/deep", "out/deep/er", "out/deep/er/new", "out/kept"]
    assert (own, files(dlrun.directory / "out")) == ({"out/kept": "mine"}, {"kept": "theirs"})


def test_the_users_own_preload_comes_first(bystander):
    script = """
        from libc_writes import fill, libc, stream
        fill(libc.fileno(stream("fopen", b"alias", b"w")))
        """
    assert bystander(script, env={"LD_PRELOAD": BUILD / "tests" / "libuser_preload.so"}) == {"out/aliased": "mine"}


def test_threads_signal_handlers_and_forks_lose_no_write(dlrun, bystander):
    dlrun.write("out/threads", "theirs")
    own = bystander(f"os.execv('{BUILD}/tests/guarded_storm', ['storm'])")
    assert set(own) == {"out/threads", "out/forks", "out/signals"}
    assert (own["out/threads"], own["out/forks"]) == ("theirs" + "x" * 48 * 20, "x" * 48)


def test_a_private_folder_behaves_like_any_other(dlrun, bystander):
    bystander("""
        import file_moves
        for seed in range(20):
            os.mkdir(f"out/{seed}"); os.mkdir(f"plain{seed}")
            file_moves.compare(f"out/{seed}", f"plain{seed}", seed, steps=150)
        """)
    assert [path.name for path in (dlrun.directory / "out").iterdir()] == ["kept"]


def test_the_audit_changes_no_descriptor_and_no_errno(dlrun):
    script = """
import ctypes, os
libc = ctypes.CDLL(None, use_errno=True)
for name, *arguments in [("creat", b"a", 0o644), ("creat", b"no/a", 0o644), ("unlink", b"b"), ("rename", b"a", b"b"),
                         ("mkdir", b"b/c", 0o755), ("open", None, 1), ("open", b"x" * 5000, 65), ("unlink", b"b")]:
    ctypes.set_errno(99)
    print(getattr(libc, name)(*arguments), ctypes.get_errno())
print(os.listdir("/proc/self/fd"))
"""
    dlrun.write("script.py", script)
    assert dlrun.run("-n1", "--audit-writes", "script.py").stdout == dlrun.run("-n1", "script.py").stdout
