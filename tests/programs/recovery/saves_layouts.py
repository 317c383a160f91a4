"""Saves in many ways in the working directory, on two ranks, and prints what it can observe of each.

Neither the files nor the output may depend on dlrun's hooks.
"""

import glob
import gzip
import io
import os
import pickle
import random
import runpy
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path

import fsspec
import numpy
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from accelerate import Accelerator
from accelerate.utils import set_seed
from small_model import make_model
from torch import save

os.umask(0o027)
accelerator = Accelerator(cpu=True)
rank = accelerator.process_index
set_seed(0)
model = make_model()
state = {"model": model.state_dict(), "step": 1}
newer = {**state, "step": 2}
show = accelerator.print
never_closed = []


def failure_of(function, *arguments, **named):
    try:
        function(*arguments, **named)
    except BaseException as error:
        return type(error).__name__, str(error).splitlines()[-1]


def with_torch_save():
    for name in ["plain.pt", "no-suffix", "two.dots.pt", "é.pt", "x" * 252 + ".pt"]:
        save(state, name)
        torch.serialization.save(obj=newer, f=Path(name))
    for name in ["private.pt", "linked.pt", "target.pt"]:
        torch.save(state, name)
    os.chmod("private.pt", 0o600)
    os.link("linked.pt", "other-name.pt")
    os.symlink("target.pt", "symbolic.pt")
    os.symlink("absent.pt", "dangling.pt")
    for name in ["private.pt", "linked.pt", "symbolic.pt", "dangling.pt", "/dev/null"]:
        torch.save(newer, name)
    show(failure_of(torch.save, state, "missing/a.pt"), failure_of(torch.save, state, "plain.pt/a.pt"))
    with tempfile.NamedTemporaryFile() as held:
        for value in (state, newer):
            torch.save(value, held.name)
            held.seek(0)
            show("held", torch.load(held)["step"])
    os.mkdir("dépôt")
    os.mkdir("dépôt/inner")
    os.chdir("dépôt/inner")
    torch.save(state, "ascii.pt")
    os.chdir("../..")
    show(pickle.loads(pickle.dumps([torch.save, torch.load])) == [torch.serialization.save, torch.serialization.load])
    torch.jit.script(scripted)(torch.ones(1))


def with_open_files():
    for value in (state, newer):
        for name in ["opened.pt", "private.pt", "linked.pt", "symbolic.pt"]:
            with open(name, "wb") as file:
                show(file.name, file.mode, os.path.isfile(name), isinstance(file, io.BufferedWriter))
                torch.save(value, file)
                show(torch.load(name)["step"], os.path.getsize(name) == file.tell())
                file.write(b"more")
        with Path("own-mode.pt").open("w+b", buffering=0) as file:
            os.fchmod(file.fileno(), 0o600 + value["step"])
            for _ in range(2):
                torch.save(value["step"], file, _use_new_zipfile_serialization=False)
            file.seek(0)
            show(torch.load(file), torch.load(file))
        with fsspec.open("fsspec.pt", "wb") as file, gzip.GzipFile("packed.pt.gz", "wb", mtime=0) as packed:
            torch.save(value, file), torch.save(value, packed)
        torch.save(value, open("dropped.pt", "wb"))  # noqa: SIM115
        with open(os.open("by-number.pt", os.O_WRONLY | os.O_CREAT), "wb") as file:
            torch.save(value, file)
        shutil.copy("opened.pt", "copied.pt")
    for name in ["stale.tmp", "emptied.pt", "never-closed.pt"]:
        torch.save(state, name)
    with open("stale.tmp", "wb") as file:
        file.write(b"new")
        os.rename("stale.tmp", "renamed")
    open("emptied.pt", "wb").close()
    never_closed.append(open("never-closed.pt", "wb"))  # noqa: SIM115
    never_closed[0].write(b"new")
    show(failure_of(open, "missing/opened.pt", "wb"), failure_of(open, "plain.pt", "wb", 1, "ascii"))
    functions = [open, os.listdir, os.scandir]
    show(isinstance(never_closed[0].raw, io.FileIO), pickle.loads(pickle.dumps(io.FileIO)) is io.FileIO)
    show(pickle.loads(pickle.dumps(functions)) == functions, type("Stores", (), {"it": open})().it is io.open)


def with_ordinary_files():
    for value in (state, newer):
        with open("appended", "ab") as file:
            torch.save(value, file)
        with open(f"unusual.{'x' * value['step']}", "xb") as file:
            before = os.stat(file.name).st_ino
            torch.save(value, file, _use_new_zipfile_serialization=False)
            show(os.stat(file.name).st_ino == before, os.path.getsize(file.name) == file.tell())
            os.replace(file.name, "moved")
        with open("old-format.pt", "wb") as file:
            torch.save(value, file, _use_new_zipfile_serialization=False)
            show(torch.load("old-format.pt")["step"])
        with open("moved", "r+b") as file:
            show(failure_of(torch.save, [value, (it for it in ())], file))
            file.seek(0)
            torch.save(value, file)
            file.truncate()
        with open("by-opener", "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            torch.save([value, torch.ones(999 // value["step"])], file)
            show(file.name)
        descriptor, name = tempfile.mkstemp(dir=".")
        with os.fdopen(descriptor, "wb") as file:
            show(failure_of(torch.save, [value, (it for it in ())], file), os.path.exists(name))
            file.seek(0), file.truncate()
            torch.save(value, file)
            os.fsync(descriptor)
        os.replace(name, "from-mkstemp")
    os.remove("old-format.pt")  # It holds memory addresses.
    for mode, buffering in ("wb", -1), ("wb", 0), ("ab", -1):
        torch.save([state, torch.ones(999)], name := f"shorter-{mode}{buffering}")
        descriptor = os.open(name, os.O_WRONLY | os.O_TRUNC)
        with os.fdopen(descriptor, mode, buffering) as file:
            torch.save(state, file)
            show(file.name == file.fileno() == descriptor, os.path.getsize(name))
    descriptor = os.open("shorter-wb0", os.O_WRONLY | os.O_TRUNC)
    torch.save(state, io.BytesIO())
    os.write(descriptor, b"raw"), os.close(descriptor)


def with_idle_files():
    """Whoever only holds a name open must not empty what is saved under it."""
    for value in (state, newer, state):
        with open(name := f"by-name{rank}.pt", "wb"):
            torch.save(value, name)
        with open(f"copied{rank}.pt", "wb") as file:
            subprocess.run(["cp", name, file.name], check=True)
            os.fsync(file.fileno())
        with open("by-one.pt", "wb") as file:
            dist.barrier()
            if rank == 0:
                torch.save(value, file)
                file.flush()
            dist.barrier()
        dist.barrier()
        show([torch.load(it)["step"] for it in ("by-one.pt", "by-name0.pt", "copied0.pt")])
        dist.barrier()


def with_other_writes():
    def write_rows():
        with open("rows.pt", "wb") as file:
            file.write(b"row")
            yield

    for name in ["rows.pt", "unbuffered.pt", "by-descriptor.pt", "removed.pt"]:
        torch.save(state, name)
    next(write_rows())
    with open("unbuffered.pt", "wb", buffering=0) as first, open("by-descriptor.pt", "wb") as second:
        first.write(b"first"), os.write(second.fileno(), b"second")
        show(Path("unbuffered.pt").read_bytes(), Path("by-descriptor.pt").read_bytes())
    with open("removed.pt", "wb") as file:
        file.write(b"gone")
        os.remove("removed.pt")
    os.mkdir("rotated")
    for step in range(4):
        with open(f"rotated/step{step}.pt", "wb") as file:
            show(names := sorted(glob.glob("rotated/*")))
            for name in names[:-2]:
                os.remove(name)
            torch.save(state, file)
    with open("rotated/step3.pt", "wb") as file, open("rotated/step4.pt", "wb") as other:
        os.rename(file.name, "rotated/best.pt"), os.rename("rotated", "rotated-since")
        torch.save(newer, file), other.write(b"other")
    try:
        os.listdir("missing")
    except OSError as error:
        show(error.__traceback__.tb_next)


def scripted(tensor):
    torch.save(tensor, "scripted.pt")


def with_ignite():
    from ignite.engine import Engine, Events
    from ignite.handlers import Checkpoint, DiskSaver

    engine = Engine(lambda *_: None)
    for atomic in (True, False):
        for pattern in (None, "last.pt"):
            folder = Path(f"ignite-{atomic}-{pattern}")
            handler = Checkpoint({"model": model}, DiskSaver(folder, atomic), n_saved=2, filename_pattern=pattern)
            engine.add_event_handler(Events.ITERATION_COMPLETED, handler)

    @engine.on(Events.ITERATION_COMPLETED)
    def keep_a_link():
        model[0].bias.data += 1
        if rank == 0:
            os.link(handler.last_checkpoint, f"kept-{engine.state.iteration}.pt")

    engine.run(range(3))
    dist.barrier()
    handler.load_objects({"model": model}, handler.last_checkpoint)
    show(handler.last_checkpoint)


def with_accelerate():
    accelerator.prepare(model, torch.optim.Adam(model.parameters()))
    hook = accelerator.register_save_state_pre_hook(lambda *given: Path(given[2], f"{rank}").write_text(given[2]))
    show(repr(accelerator.save_state("new/deep/state")))
    hook.remove()
    os.makedirs("made", 0o700, exist_ok=True)
    show(repr(accelerator.save_state(output_dir=Path("made"))))
    dist.barrier()
    Path("made/notes").write_text("kept")
    model[0].bias.data += 1
    show(repr(accelerator.save_state("made/")))
    if accelerator.is_main_process:
        for _ in range(2):
            accelerator.save_state("by-one")
    dist.barrier()

    def update(models, weights, folder):
        if rank == 0:
            with open(f"{folder}/history", "a") as file:
                file.write("saved\n")
            shutil.rmtree(f"{folder}/shards", ignore_errors=True)
            os.mkdir(f"{folder}/shards")
            Path(folder, "shards", str(len(Path(folder, "history").read_text()))).touch()
            show(os.listdir(f"{folder}/checkpoint-1"))

    os.makedirs("updated/run/checkpoint-1/inner", exist_ok=True)
    with accelerator.register_save_state_pre_hook(update):
        for _ in range(3):
            accelerator.save_state("updated/run")
            dist.barrier()
    dist.barrier()
    if rank == 0:  # The link for hooks that have stored their path.
        subprocess.run("rm -rf .dlrun-save-*", shell=True, check=True)

    project = accelerator.project_configuration
    project.set_directories("project")
    project.automatic_checkpoint_naming, project.total_limit, project.iteration = True, 2, 8
    for _ in range(4):
        show(repr(accelerator.save_state()))
        dist.barrier()
    accelerator.load_state()
    project.total_limit, project.iteration = None, 11
    show(failure_of(accelerator.save_state), project.automatic_checkpoint_naming)


def with_dcp():
    dcp.filesystem._generate_uuid = lambda: "the same in each run"
    shards = {"common": torch.ones(2), f"of {rank}": torch.full([2], rank)}
    show(dcp.save(shards, checkpoint_id="dcp").storage_meta)
    shards["common"] += 1
    with warnings.catch_warnings(record=True) as caught:
        writer = dcp.FileSystemWriter("dcp", single_file_per_rank=False)
        dcp.save(shards, storage_writer=writer)
    show([str(it.message)[:40] for it in caught], writer.path, type(writer.fs).__name__)
    show(failure_of(dcp.save, shards, storage_writer=dcp.FileSystemWriter("dcp", overwrite=False)))
    show(dcp.async_save(shards, checkpoint_id="dcp-async").result().storage_meta)
    dcp.save(shards, checkpoint_id="dcp-apart", use_collectives=False)
    own, _ = dist.new_subgroups(1)
    dcp.save(shards, checkpoint_id=f"dcp-group-{rank}", process_group=own)
    if rank == 1:
        dcp.save(shards, checkpoint_id="dcp-alone", no_dist=True)
    dcp.load(shards, checkpoint_id="dcp")


if rank == 0:
    with_torch_save()
    with_open_files()
    with_ordinary_files()
    with_other_writes()
for _ in range(5):
    torch.save(state, "by-all.pt")
dist.barrier()
with_idle_files()
if "IGNITE" in os.environ:
    with_ignite()
with_accelerate()
with_dcp()
show(random.random(), numpy.random.random(), torch.rand(1))
dist.barrier()
dist.destroy_process_group()
# Accelerate keeps Gloo's threads alive, and without the hooks one that is still at work aborts the exit.
runpy.run_path(Path(__file__).parents[3] / "env/hooks/_dlrun_hooks/gloo_threads.py")["await_idle"]()
