"""Which saves are suspect, which run each belongs to, and which checkpoint to resume from.

These are the rules of src/checkpoints/soundness.cpp, for one rank. tests/e2e/save_cases.json holds both to them.
"""

from __future__ import annotations

from typing import NamedTuple

_REPEATS_TO_ACCEPT = 3
_LEAST_COMPARABLE_SIZE = 64  # Below this, a number with fewer digits halves the size.


class Summary(NamedTuple):
    """A checkpoint without its list of files. An older one sorts first."""

    sequence: int
    step: int
    name: str
    saver: str  # "JOB.ATTEMPT".
    world_size: int
    size: int
    files_with_data: int
    empty_files: int
    divergence: str  # Why its metrics are suspect; empty if they are not.
    run: str = ""
    flaw: str = ""  # Why its files are suspect.
    repeats: int = 0
    fallback: tuple[str, int] = ("", 0)  # The name and size of the last checkpoint before the saves became smaller.

    @property
    def doubt(self) -> int:
        """0 if it is sound."""
        return 2 if self.flaw else 1 if self.divergence else 0

    @property
    def suspicion(self) -> str:
        return self.flaw or self.divergence


def in_resume_order(checkpoints: list[Summary]) -> list[Summary]:
    newest_first = sorted(checkpoints, reverse=True)
    runs = list(dict.fromkeys(one.run for one in newest_first))
    return sorted(newest_first, key=lambda one: (runs.index(one.run), one.doubt))


def explain_resume(chosen: Summary, checkpoints: list[Summary]) -> list[str]:
    sentences = []
    if skipped := [one for one in checkpoints if one.run == chosen.run and one.doubt > chosen.doubt and one > chosen]:
        sentences.append(
            f"skipping the suspect checkpoint {max(skipped).name}: {max(skipped).suspicion}. To resume from it all the "
            "same, move the older ones out of the checkpoints folder"
        )
    if chosen.doubt:
        sentences.append(f"{chosen.name} is suspect, but its run has no sound checkpoint: {chosen.suspicion}")
    ahead = [one for one in checkpoints if one.run != chosen.run and one.step > chosen.step]
    if ahead and max(ahead) < chosen:
        sentences.append(
            f"{max(ahead).name} is from an earlier run that got further than step {chosen.step}. To resume from it, "
            "move the newer ones out of the checkpoints folder"
        )
    return sentences


def _compare_files(save: Summary, before: Summary) -> tuple[str, bool]:
    """The flaw, if there is one, and whether a script can come to save this way on purpose."""

    def contrast(now: int, noun: str, then: int, more: str = "") -> str:
        return f"it has {now} {noun}{'s' * (now != 1)}{more}, and step {before.step} had {then}"

    was_one_rank = before.world_size <= 1
    expected = before.size / max(before.world_size, 1)
    has_fewer = save.files_with_data < before.files_with_data
    is_far_smaller = 2 * save.size < expected
    if save.size == 0 and before.size > 0:
        return "its files are all empty", False
    if has_fewer and save.empty_files > before.empty_files and (was_one_rank or is_far_smaller):
        return contrast(save.empty_files, "empty file", before.empty_files), not is_far_smaller
    if before.size >= _LEAST_COMPARABLE_SIZE and is_far_smaller:
        return contrast(save.size, "byte", before.size), True
    if has_fewer and was_one_rank and expected - save.size > expected / 10:
        return contrast(save.files_with_data, "file", before.files_with_data, " with data"), True
    return "", False


def _assess_files(save: Summary, baseline: Summary, previous: Summary, warnings: list[str]) -> Summary:
    flaw, may_be_meant = _compare_files(save, baseline)
    is_repeat = not _compare_files(save, previous)[0]
    repeats = previous.repeats * is_repeat + 1 if may_be_meant else 0
    if flaw and repeats < _REPEATS_TO_ACCEPT:
        return save._replace(flaw=flaw, repeats=repeats)
    if save.size < baseline.fallback[1]:
        save = save._replace(fallback=baseline.fallback)
    elif flaw:
        save = save._replace(fallback=(baseline.name, baseline.size))
    if flaw:
        warnings.append(
            f"the last {_REPEATS_TO_ACCEPT} saves were smaller in the same way, so step {save.step} counts as sound; "
            f"{save.fallback[0]} stays until a job has resumed from a smaller one and saved again"
        )
    return save


def assess(save: Summary, earlier: list[Summary]) -> tuple[Summary, list[str]]:
    """Compares a save with the earlier checkpoints. Also returns what to tell the user once it is committed."""
    warnings = []
    if own := [one for one in earlier if one.saver == save.saver]:
        save = save._replace(run=max(own).run)
    elif earlier:
        resumable = in_resume_order(earlier)[0]
        save = save._replace(run=resumable.run if save.step >= resumable.step else save.saver)
        if save.step < resumable.step:
            warnings.append(
                f"step {save.step} was saved where step {resumable.step} could have been resumed; does the script "
                "ignore resume_from? This counts as another run, and dlrun will not remove the earlier run's "
                "checkpoints"
            )

    of_run = sorted(one for one in earlier if one.run == save.run)
    if whole := [one for one in of_run if not one.flaw]:
        save = _assess_files(save, whole[-1], of_run[-1], warnings)
    was_told = any((one.saver, one.suspicion) == (save.saver, save.suspicion) for one in of_run[-1:])
    if save.suspicion and not was_told:
        sound = [one.step for one in of_run if not one.doubt]
        more = f". Step {sound[-1]} stays, and is resumed from, until a sound save follows" if sound else ""
        warnings.append(f"step {save.step} is committed but suspect: {save.suspicion}{more}")
    return save, warnings
