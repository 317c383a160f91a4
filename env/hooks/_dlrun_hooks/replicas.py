"""Brings this node's checkpoints to what the exchange has chosen."""

from __future__ import annotations

import contextlib
import os

from . import node_saves
from .agent import warn
from .choice import Choice, Report, is_followed
from .file_server import Address, receive
from .manifests import File, Manifest
from .node_saves import Replica, path_of, stamp

MIRROR_KEY = "mirror:"  # Before a name that is asked of a FileServer.


def apply(choice: Choice, sources: list[tuple[Report, Address]], is_first: bool) -> None:
    """Rank 0, whose node `is_first`, prunes for itself. It may hold an older checkpoint for its best."""
    replicas = node_saves.read_replicas()
    reported = next(report.in_copy for report, _ in sources if report.owner == node_saves.own_id())
    manifests = [*choice.chosen, *choice.incomplete]  # So no rank begins at step 0 while another fails to load.
    wanted = {file[:2] for manifest in manifests for file in manifest.files}
    for name, replica in list(replicas.items()):  # First, since the disk may have no room for both.
        if (name, replica.stamp) in wanted or (is_first and is_followed(replica.save, replica.stamp[0], choice.chosen)):
            continue
        os.remove(path_of(name))
        del replicas[name]
        if os.path.dirname(name):
            with contextlib.suppress(OSError):  # A script may take an empty folder for a checkpoint.
                os.rmdir(os.path.dirname(path_of(name)))
    for save in choice.torn:
        if os.path.exists(path_of(save)):
            place = node_saves.set_aside(save, save)
            warn(f"a part of '{save}' is on a node that is not in the job, so the rest is now in {place}")
    for manifest in choice.incomplete:
        _keep_unmixed(manifest, reported)

    missing = [(manifest, file) for manifest in manifests for file in find_missing(manifest)]
    node_saves.write_replicas({**replicas, **{file.name: Replica(it.save.name, file.stamp) for it, file in missing}})
    for manifest, file in missing:
        if stamp(file.name) in ((), reported.get(file.name)):  # Or a running job has just saved it anew.
            _bring(manifest.save.name, file, sources)
    node_saves.make_links(link for manifest in choice.chosen for link in manifest.links)


def find_missing(manifest: Manifest) -> list[File]:
    present = {file.name for file in manifest.files if file.stamp == stamp(file.name)}
    return [file for file in manifest.one_of_each_name() if file.name not in present]


def _keep_unmixed(manifest: Manifest, reported: dict[str, tuple[int, ...]]) -> None:
    """The script's load then fails, where it would have got a mix of two steps."""
    save, parts = manifest.save.name, {file[:2] for file in manifest.files}
    for name, found in reported.items():
        if name.startswith(f"{save}/") and found == stamp(name) and (name, found) not in parts:
            node_saves.set_aside(name, save)
    warn(
        f"a part of '{save}' is on a node that is not in the job, and has no second copy; "
        "launch with that node, or remove the rest to begin afresh"
    )


def _bring(save: str, file: File, sources: list[tuple[Report, Address]]) -> None:
    in_copies = [address for report, address in sources if report.in_copy.get(file.name) == file.stamp]
    if in_copies:
        warn("the nodes share no disk, so each is given the newest checkpoints of the others")
    else:
        is_launch = node_saves.this_attempt()[1] == "0"
        warn(
            f"a node that has saved '{save}' is not in the job, so that checkpoint comes from its second copy"
            + "; a script that has looked for it before init_process_group finds it at the next launch" * is_launch
        )
    address = next(iter(in_copies or [address for report, address in sources if report.has(file)]))
    partial, target = os.path.join(os.path.dirname(path_of(save)), ".dlrun-replica"), path_of(file.name)
    try:
        receive(address, file.name if in_copies else MIRROR_KEY + file.name, partial, file.stamp)
        if os.path.lexists(target):
            place = node_saves.set_aside(file.name, save)
            warn(f"another node has the '{save}' to go on from, so the files in its way are now in {place}")
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(partial, target)
    except FileNotFoundError:
        warn(f"'{save}' is not copied to every node, since another job has just replaced or removed it")
    except OSError as error:
        raise OSError(f"dlrun cannot copy '{save}' to this node, which needs it to resume: {error}") from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)
