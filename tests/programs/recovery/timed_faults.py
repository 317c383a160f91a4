"""timed_faults.py KIND: a training with slow saves and faults, which prints when each begins and ends.

KIND is trainer, lightning, torch-save or dlrun. The last rank is killed in the first attempt, and stops for good in the
second. In the third it pauses for a while.
"""

import glob
import os
import signal
import sys
import threading
import time

STEPS, SAVE_EVERY = 200, 40
STEP_SECONDS, SAVE_SECONDS, PAUSE_SECONDS, START_SECONDS = 0.2, 1.5, 9, 3
RANK, ATTEMPT = int(os.environ["RANK"]), int(os.environ["DLRUN_ATTEMPT"])
IS_LAST = int(os.environ["WORLD_SIZE"]) - 1 == RANK
has_begun = False


def show_life():
    """Imports on a busy machine can outlast --hang-timeout."""
    while not has_begun:
        os.write(1, b"starting\n")
        time.sleep(1)


threading.Thread(target=show_life, daemon=True).start()
import torch  # noqa: E402


def mark(name):
    os.write(1, f"{name} {time.time()}\n".encode())


def work(step):
    global has_begun
    if RANK == 0 and not has_begun:
        mark("training")
    has_begun = True
    time.sleep(STEP_SECONDS)
    if IS_LAST and (ATTEMPT, step) in [(0, 65), (1, 100)]:
        mark("fault")
        if "WAIT_FOR_FAULT" in os.environ and ATTEMPT == 0:
            signal.pause()
        os.kill(os.getpid(), signal.SIGSTOP if ATTEMPT else signal.SIGKILL)
    if IS_LAST and (ATTEMPT, step) == (2, 140):
        mark("pause")
        time.sleep(PAUSE_SECONDS)
        mark("pause-end")


class Large:
    """Takes long to write."""

    def __reduce__(self):
        mark("save")
        time.sleep(SAVE_SECONDS)
        mark("save-end")
        return (dict, ())


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 1)

    def forward(self, x):
        return {"loss": super().forward(x).square().mean()}


def with_trainer():
    import transformers

    class Trainer(transformers.Trainer):
        def training_step(self, *arguments, **named):
            work(self.state.global_step)
            return super().training_step(*arguments, **named)

        def _save(self, folder, *arguments, **named):
            super()._save(folder, *arguments, **named)
            if RANK == 0:
                torch.save(Large(), os.path.join(folder, "large.pt"))

    # On several CPU ranks, Transformers 4 loads its optimizer onto "cpu:0", which torch.load does not know.
    torch.serialization.register_package(1, lambda _: None, lambda data, where: data if where == "cpu:0" else None)
    arguments = transformers.TrainingArguments(
        "out", use_cpu=True, ddp_backend="gloo", max_steps=STEPS, save_steps=SAVE_EVERY, report_to="none"
    )
    arguments.disable_tqdm = True
    Trainer(Model(), arguments, train_dataset=[{"x": row} for row in torch.ones(4000, 4)]).train()


def with_lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            work(self.global_step)
            return self.model(batch)

        def on_save_checkpoint(self, checkpoint):
            checkpoint["large"] = Large()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    options = {"accelerator": "cpu", "devices": 2, "logger": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=STEPS // SAVE_EVERY, **options)
    trainer.fit(Module(), torch.utils.data.DataLoader(torch.ones(2 * SAVE_EVERY, 4)))


def by_hand(newest, save):
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(Model())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(torch.load(newest, weights_only=False)["step"] if newest else 0, STEPS):
        work(step)
        model(torch.ones(2, 4))["loss"].backward()
        optimizer.step()
        if (step + 1) % SAVE_EVERY == 0:
            save({"model": model.state_dict(), "step": step + 1, "large": Large()})
    torch.distributed.destroy_process_group()


def with_torch_save():
    def save(state):
        if RANK == 0:
            torch.save(state, f"{state['step']:03}.pt")

    by_hand(max(glob.glob("*.pt"), default=None), save)


def with_dlrun():
    import dlrun

    job = dlrun.current()

    def save(state):
        with job.checkpoint(state["step"]) as folder:
            if RANK == 0:
                torch.save(state, folder / "state.pt")

    by_hand(job.resume_from and job.resume_from / "state.pt", save)


KINDS = {"trainer": with_trainer, "lightning": with_lightning, "torch-save": with_torch_save, "dlrun": with_dlrun}
time.sleep(START_SECONDS)
KINDS[sys.argv[1]]()
