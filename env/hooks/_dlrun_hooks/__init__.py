"""What dlrun does inside a Python worker. docs/architecture.md has the rules that every hook follows.

Each worker pays for this file, so it imports nothing that takes time. A hook is loaded when its framework is.
"""

import atexit
import os
import sys

from . import listings  # noqa: F401

plain_print = print
_print_exception = sys.excepthook

# Once a module on the left has been imported, `install(module)` of the file on the right is called.
_HOOKS = {
    "accelerate.accelerator": "for_accelerate",
    "accelerate.state": "for_accelerate_state",
    "deepspeed.runtime.engine": "for_deepspeed",
    "ignite.handlers.checkpoint": "for_ignite",
    "lightning.fabric.fabric": "for_fabric",
    "lightning.fabric.plugins.io.torch_io": "for_fabric",
    "lightning.pytorch": "for_lightning",
    "lightning_fabric.fabric": "for_fabric",
    "lightning_fabric.plugins.io.torch_io": "for_fabric",
    "multiprocessing.forkserver": "for_data_loaders",
    "multiprocessing.spawn": "for_data_loaders",
    "pdb": "for_pdb",
    "profile": "for_profile",
    "pytorch_lightning": "for_lightning",
    "torch.distributed.checkpoint.state_dict_loader": "for_dcp",
    "torch.distributed.checkpoint.state_dict_saver": "for_dcp",
    "torch.distributed.distributed_c10d": "for_collectives",
    "torch.distributed.rendezvous": "for_torch_distributed",
    "torch.optim.optimizer": "for_optimizers",
    "torch.serialization": "for_torch_save",
    "torch.utils.data._utils.signal_handling": "for_data_loaders",
    "transformers.trainer": "for_transformers",
}


def _install(name: str, module: object) -> None:
    try:
        __import__(_HOOKS[name], globals(), level=1).install(module)
    except Exception as error:
        from .agent import not_covered

        not_covered(name, error)


class _Finder:
    """It finds nothing itself, and is among Python's finders only to hear of those imports."""

    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in _HOOKS or name in self._searching:
            return None
        from importlib.util import find_spec

        self._searching.add(name)
        try:
            spec = None if name in sys.modules else find_spec(name)  # A reload keeps what was installed.
        finally:
            self._searching.discard(name)
        loader = getattr(spec, "loader", None)
        # Only a loader that was made for this one module may be changed.
        if loader is not None and getattr(loader, "name", None) == name:
            execute = loader.exec_module

            def execute_and_install(module: object) -> None:
                vars(loader).pop("exec_module", None)
                execute(module)
                _install(name, module)

            loader.exec_module = execute_and_install
        return spec


def _report_uncaught() -> None:
    error = getattr(sys, "last_value", None)
    if error is None or isinstance(error, KeyboardInterrupt):
        return
    try:
        from .exceptions import report_if_fatal

        report_if_fatal(error)
    except Exception:  # The program may have run out of memory or descriptors.
        pass


def excepthook(*exception: object) -> None:
    """The rank may hang on its way out, before any exit handler of dlrun's runs."""
    _report_uncaught()
    _print_exception(*exception)  # type: ignore[arg-type]


def _on_exit() -> None:
    # After an import here, Python could forget a KeyboardInterrupt, and exit with 1 instead of dying of SIGINT.
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        return
    _report_uncaught()  # The script may have an excepthook that does not call the one before it.
    if "torch.distributed" in sys.modules:
        from .gloo_threads import await_idle

        await_idle()


sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
atexit.register(_on_exit)
if sys.excepthook is sys.__excepthook__:  # Libraries compare the two, and scripts call the second.
    vars(sys).update(excepthook=excepthook, __excepthook__=excepthook)
if b"TF_CONFIG" in vars(os.environ)["_data"]:  # The fork server would take a look-up for an import's.
    from . import tf_config  # noqa: F401
if b"DLRUN_SYNC_TOP" in vars(os.environ)["_data"]:
    _HOOKS["torch.distributed"] = "exchange"
if b"DLRUN_SYNC_COPY" in vars(os.environ)["_data"]:
    from . import synced  # noqa: F401
if b"DLRUN_STATUS_FILE" in vars(os.environ)["_data"]:
    from . import wrapped  # noqa: F401
if os.environ.pop("DLRUN_RECORD_IMPORTS", None):  # Not for the rank's children.
    from . import imports  # noqa: F401
