"""On two ranks, kills a process in the middle of each kind of save, and checks what is left.

Each case runs in a fork, so that the frameworks are imported once.
"""

import bz2
import contextlib
import gzip
import io
import os
import posix
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import fsspec
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from accelerate import Accelerator
from accelerate.utils import ProjectConfiguration
from ignite.engine import Engine, Events
from ignite.handlers import Checkpoint, DiskSaver

rank = int(os.environ["RANK"])
model = torch.nn.Linear(1, 1)
write = torch.serialization._save


def arm(victim=0):
    """The victim will die when its next file lacks only its end."""

    def write_and_die(*arguments):
        write(*arguments)
        os.kill(os.getpid(), signal.SIGKILL)

    model.bias.data.fill_(2)
    if rank == victim:
        torch.serialization._save = write_and_die


def with_torch_save():
    os.makedirs("torch_save", exist_ok=True)
    torch.save(model.state_dict(), f"torch_save/{rank}.pt")
    arm(rank)
    torch.save(model.state_dict(), f"torch_save/{rank}.pt")


def with_data():
    os.makedirs("data", exist_ok=True)
    torch.save({"bias": model.bias}, f"data/{rank}.pt")
    arm(rank)
    torch.save({"bias": model.bias}, f"data/{rank}.pt")


def with_open_file():
    """The files are opened together, so that one kill finds each of them emptied or half written."""
    folder = Path(f"opened{rank}")
    folder.mkdir()
    for name in "plain", "path", "fsspec", "legacy":
        torch.save(model.state_dict(), folder / name, _use_new_zipfile_serialization=name != "legacy")
    with open(folder / "step1", "wb") as file:
        torch.save(model.state_dict(), file)
    arm(rank)
    with (
        open(folder / "plain", "wb") as file,
        (folder / "path").open("wb"),
        fsspec.open(f"{folder}/fsspec", "wb"),
        open(folder / "legacy", "w+b", buffering=0),
        open(folder / "step2", "wb"),
        open(folder / "first.pt", "wb"),
    ):
        torch.save(model.state_dict(), file)


def with_unusual_files():
    """One fork for each way to open a file, which is new in one folder, and holds a save in the other."""

    def by_mode(name, mode):
        with open(name, mode) as file:
            torch.save(get_state(), file)

    def by_descriptor(name, flags):
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | flags)
        with os.fdopen(descriptor, "wb") as file:
            torch.save(get_state(), file)

    def nested(name):
        with os.fdopen(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            torch.save(get_state(), file)

    def by_opener(name):
        with open(name, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            torch.save(get_state(), file)

    def packed(name):
        with (bz2 if moment == "within" else gzip).open(name, "wb") as file:
            torch.save(get_state(), file)

    def used_first(name):
        with open(name, "wb") as file:
            os.fchmod(file.fileno(), 0o600)
            file.write(b"header"), file.flush()
            torch.save(get_state(), file)

    def unbuffered(name):
        with io.FileIO(name, "w") as file:
            torch.save(get_state(), file)

    def closed_apart(name):
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        try:
            with os.fdopen(descriptor, "wb", closefd=False) as file:
                torch.save(get_state(), file)
        finally:
            os.close(descriptor)

    def by_buffer(name):
        with open(name, "wb") as file:
            torch.save(get_state(), buffer := io.BytesIO())
            file.write(buffer.getvalue())

    def in_two_parts(name):
        with open(name, "wb") as file:
            torch.save(1, file, _use_new_zipfile_serialization=False)
            torch.save(get_state(), file)

    def by_tempfile(name, by_name):
        with tempfile.NamedTemporaryFile(dir=os.path.dirname(name), delete=False) as file:
            torch.save(get_state(), file.name if by_name else file)

    def get_state():
        if moment == "before":
            os.kill(os.getpid(), signal.SIGKILL)
        return [model, torch.rand(9999), (it for it in ()) if moment == "raises" else None]  # More than a buffer.

    ways = [(by_mode, "wb"), (by_mode, "ab"), (by_descriptor, 0), (by_descriptor, os.O_TRUNC)]
    ways += [(nested,), (by_opener,), (packed,), (unbuffered,), (closed_apart,), (by_buffer,)]
    cases = [("new", *it) for it in [*ways, (by_mode, "xb")]] + [("old", *it) for it in [*ways, (by_mode, "r+b")]]
    cases += [("old", used_first), ("old", in_two_parts), ("new", used_first)]
    cases = [(moment, *it) for moment in ("before", "within", "raises") for it in cases]
    cases += [("within", "new", by_tempfile, by_name) for by_name in (False, True)]
    cases.sort(key=lambda it: it[1])  # Writing the old files uses up what the hooks spend on unknown new ones.
    for number, (moment, folder, way, *rest) in list(enumerate(cases))[rank::2]:
        name = f"unusual/{folder}/{moment}-{way.__name__}-{number}"
        name += ".pt" * (way is used_first)
        os.makedirs(os.path.dirname(name), exist_ok=True)
        if folder == "old":
            torch.save(model.state_dict(), f"whole{rank}")
            whole = Path(f"whole{rank}").read_bytes()
            for copy in name, name.replace("/old/", "/expected/"):
                os.makedirs(os.path.dirname(copy), exist_ok=True)
                Path(copy).write_bytes(gzip.compress(whole, mtime=0) if way is packed else whole)
        if child := os.fork():
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == (3 if moment == "raises" else -9), name
            continue
        arm(rank)
        try:
            way(name, *rest)
        except TypeError:
            os._exit(3)


def with_exception():
    torch.save(model.state_dict(), f"failed{rank}")
    for name in f"failed{rank}", f"absent{rank}.pt":
        with contextlib.suppress(ZeroDivisionError), open(name, "wb") as file:
            torch.save(1 / 0, file)
        with contextlib.suppress(TypeError), fsspec.open(name, "wb") as file:
            torch.save([model.state_dict(), (it for it in ())], file)


def with_ignite():
    engine = Engine(lambda engine, _: engine.state.iteration == 2 and arm())
    engine.add_event_handler(Events.ITERATION_COMPLETED, Checkpoint({"model": model}, DiskSaver("ignite")))
    engine.run(range(2))


def with_accelerate():
    project = ProjectConfiguration("accelerate", automatic_checkpoint_naming=True, total_limit=1)
    accelerator = Accelerator(cpu=True, project_config=project)
    accelerator.register_for_checkpointing(model)
    accelerator.register_save_state_pre_hook(lambda _, __, folder: Path(folder, f"place{rank}").write_text(folder))
    accelerator.save_state()
    arm(1)
    accelerator.save_state()


def with_reused_folder():
    def note_place(models, weights, folder):
        Path(folder, f"place{rank}").write_text(folder)
        Path(f"{folder}.{rank}").write_text("beside")

    accelerator = Accelerator(cpu=True)
    accelerator.register_for_checkpointing(model)
    accelerator.register_save_state_pre_hook(note_place)
    os.makedirs("reused/last", exist_ok=True)
    for _ in range(3):
        accelerator.save_state("reused/last")
    arm(1)
    accelerator.save_state("reused/last")


def with_dcp():
    dcp.save(model.state_dict() | {f"own {rank}": model.bias}, checkpoint_id="dcp")
    arm(1)
    dcp.save(model.state_dict() | {f"own {rank}": model.bias}, checkpoint_id="dcp")


def with_async_dcp():
    dcp.async_save({f"own {rank}": model.bias}, checkpoint_id="async/1").result()
    os.makedirs("async/2", exist_ok=True)
    arm(1)
    dcp.async_save({f"own {rank}": model.bias}, checkpoint_id="async/2").result()


def check():
    assert sorted(posix.listdir("torch_save")) == sorted(posix.listdir("data")) == ["0.pt", "1.pt"]
    assert posix.listdir("ignite") == ["model_1.pt"]
    assert os.listdir("accelerate/checkpoints") == ["checkpoint_0"]
    assert Path(f"accelerate/checkpoints/checkpoint_0/place{rank}").read_text() == "accelerate/checkpoints/checkpoint_0"
    assert sorted(os.listdir(f"opened{rank}")) == ["fsspec", "legacy", "path", "plain", "step1"]
    assert len(list(Path(f"opened{rank}").glob("*"))) == 5
    custom = "accelerate/checkpoints/checkpoint_0/custom_checkpoint_0.pkl"
    with open(f"torch_save/{rank}.pt", "rb") as file:
        assert torch.load(file)["bias"] == 1
    for path in [f"data/{rank}.pt", "ignite/model_1.pt", custom]:
        assert torch.load(path)["bias"] == 1, path
    for path in [*Path(f"opened{rank}").iterdir(), f"failed{rank}"]:
        assert torch.load(path)["bias"] == 1, path
    for folder in ["dcp", "async/1"]:
        loaded = {f"own {rank}": torch.zeros(1)}
        dcp.load(loaded, checkpoint_id=folder)
        assert loaded[f"own {rank}"] == 1, folder
    assert not os.listdir("async/2")
    place = Path(f"reused/last/place{rank}").read_text()
    assert os.path.samefile(place, "reused/last") and torch.load(f"{place}/custom_checkpoint_0.pkl")["bias"] == 1
    assert sorted(os.listdir("reused")) == ["last", "last.0", "last.1"]
    if rank == 0:
        check_flushes()
    print("checked", flush=True)


def check_flushes():
    flushed = []
    os.fsync = lambda number: flushed.append((Path(os.readlink(f"/proc/self/fd/{number}")), os.path.exists("new.pt")))
    sample = {"image": torch.ones(3), "label": 1, "weight": 0.5}
    os.mkdir("samples")
    for number in range(100):
        torch.save(sample, f"samples/{number}.pt")
    assert not flushed
    for number in range(100):
        torch.save(sample, f"samples/{number}.pt")
    assert 0 < len(flushed) < 100
    flushed.clear()
    torch.save({"run": {"optimizer": torch.optim.SGD(model.parameters()).state_dict()}}, "new.pt")
    assert [(path.name, has_name) for path, has_name in flushed] == [("new.part", False), (Path.cwd().name, True)]
    replace = os.replace
    with open("opened.tmp", "wb") as opened:
        torch.save(model, opened)
    assert flushed[-1][0].name == "opened.part"
    os.rename("opened.tmp", "opened.pt")
    torch.save(model, "renamed.pt.tmp")
    Path("renamed.pt.tmp").replace("renamed.pt")
    assert os.replace is replace
    torch.save(sample, "samples/0.pt")
    torch.load("samples/0.pt")


model.bias.data.fill_(1)
for case in [*(it for name, it in globals().items() if name.startswith("with_")), check]:
    if child := os.fork():
        print(case.__name__, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        continue
    try:
        dist.init_process_group("gloo", f"file://{Path.cwd()}/{case.__name__}.store", rank=rank, world_size=2)
        case()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
dist.init_process_group("gloo")
dist.barrier()
sys.exit(1)  # After a failure, the agent tidies up.
