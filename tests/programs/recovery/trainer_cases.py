"""A Transformers run that knows nothing of dlrun. Its options are the ways in which such scripts differ.

DIE lists faults, each of which happens once: step:13 kills the last rank after that step, save:15 kills rank 0 in the
middle of that save, on_save:15 kills the last rank in its callback after that save, and end:20 kills rank 0 when
train() has returned at that step. A second stage counts from 100.
"""

import argparse
import hashlib
import os
import shutil
import signal
import time
from pathlib import Path

import torch
from transformers import (
    EarlyStoppingCallback,
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint

parser = argparse.ArgumentParser()
parser.add_argument("out")
parser.add_argument("steps", type=int)
parser.add_argument("--search", action="store_true", help="look for the last checkpoint")
parser.add_argument("--begin-with")
parser.add_argument("--stages", type=int, default=1)
parser.add_argument("--skip-done", action="store_true", help="leave out the stages that an earlier attempt finished")
parser.add_argument("--stamped", action="store_true", help="name the folder after the time")
parser.add_argument("--best", action="store_true", help="evaluate, and load the best model at the end")
parser.add_argument("--own-handler", action="store_true")
parser.add_argument("--save-steps", type=int, default=5)
parser.add_argument("--limit", type=int, default=2)
parser.add_argument("--slow-until", help="take slow steps while this file is missing")
parser.add_argument("--spoil", type=int, help="damage that step's checkpoint once")
parser.add_argument("--each-node", action="store_true")
parser.add_argument("--subclass", action="store_true", help="add a file under the checkpoint's own name")
parser.add_argument(
    "--on-save", choices=["add", "copy", "move", "evaluate", "exit"], help="what a callback does after each save"
)
parser.add_argument("--patience", type=int, help="stop early")
options = parser.parse_args()
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def once(moment):
    mark = Path(f"{Path(options.out).name}.{moment}")
    is_first = not mark.exists()
    mark.touch()
    return is_first


def die_at(kind):
    moment = f"{kind}:{100 * stage + trainer.state.global_step}"
    if moment in os.environ.get("DIE", "").split(",") and once(moment):
        if "WITH_JOB" in os.environ:  # As a power loss would: the agent and its watchdog go first.
            agent = os.getppid()
            for pid in int(Path(f"/proc/{agent}/stat").read_text().rpartition(")")[2].split()[1]), agent:
                os.kill(pid, signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)


class Steps(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if rank == 0:
            print("step", 100 * stage + state.global_step)
        if options.slow_until and not os.path.exists(options.slow_until):
            time.sleep(0.05 * (1 + rank))
        if rank == size - 1:
            die_at("step")

    def on_save(self, args, state, control, **_):
        folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
        assert rank > 0 or options.on_save == "move" or (folder / "trainer_state.json").exists()
        if rank == 0 and state.global_step == options.spoil and once("spoilt"):
            os.truncate(folder / "optimizer.pt", 100)
        if rank == size - 1:
            die_at("on_save")
            if options.on_save == "add":
                torch.save(model.state_dict(), folder / "added.pt")
            if options.on_save == "move":
                folder.rename(folder.with_name(f"moved-{state.global_step}"))
        if options.on_save == "copy" and rank == 0:  # Another rank's copy could come before rank 0 prunes.
            shutil.copytree(folder, f"{folder}-copy")
        if options.on_save == "evaluate":
            if once(f"evaluated{rank}"):
                os.kill(os.getpid(), signal.SIGTERM)
            trainer.evaluate(data[:64])
        if options.on_save == "exit":
            raise SystemExit(75)


class Adam(torch.optim.Adam):
    def state_dict(self):  # A save asks for this after the weights are on disk.
        if rank == 0:
            die_at("save")
        return super().state_dict()


class Subclass(Trainer):
    def _save(self, output_dir=None, state_dict=None):
        super()._save(output_dir, state_dict)
        torch.save(self.model.state_dict(), f"{self.args.output_dir}/checkpoint-{self.state.global_step}/average.pt")
        Path(output_dir, "place").write_text(output_dir)


def leave(*_):
    print("own handler")
    os._exit(0)


if options.own_handler:
    signal.signal(signal.SIGTERM, leave)
Path(f"pid{rank}").write_text(str(os.getpid()))
Path("job").write_text(os.environ["DLRUN_JOB_ID"])
set_seed(0)
shape = {"vocab_size": 99, "n_positions": 16, "n_embd": 16, "n_layer": 1, "n_head": 2}
model = GPT2LMHeadModel(GPT2Config(**shape, bos_token_id=0, eos_token_id=0))
data = [{"input_ids": row, "labels": row} for row in torch.randint(99, (400, 16))]
out = (
    f"{options.out}/{time.strftime('%Y%m%d-%H%M')}{os.environ['DLRUN_ATTEMPT']:0>2}" if options.stamped else options.out
)
best = {"eval_strategy": "steps", "eval_steps": 5, "load_best_model_at_end": True}

for stage in range(options.stages):
    if options.skip_done and os.path.exists(f"done{stage}"):
        continue
    arguments = TrainingArguments(
        out,
        use_cpu=True,
        ddp_backend="gloo",
        max_steps=options.steps,
        save_steps=options.save_steps,
        save_total_limit=options.limit,
        save_on_each_node=options.each_node,
        per_device_train_batch_size=2,
        report_to="none",
        disable_tqdm=True,
        **(best if options.best else {}),
    )
    optimizers = (Adam(model.parameters()), None)
    callbacks = [Steps(), *([EarlyStoppingCallback(options.patience)] if options.patience else [])]
    kind = Subclass if options.subclass else Trainer
    trainer = kind(model, arguments, None, data, data[:8], callbacks=callbacks, optimizers=optimizers)
    last = get_last_checkpoint(out) if options.search and os.path.isdir(out) else options.begin_with
    if last and options.on_save == "add":
        torch.load(f"{last}/added.pt")
    result = trainer.train(last)
    if rank == 0:
        print("loss", result.training_loss)
        die_at("end")
        Path(f"done{stage}").touch()
if rank == 0:
    print("weights", hashlib.sha256(b"".join(it.detach().numpy().tobytes() for it in model.parameters())).hexdigest())
