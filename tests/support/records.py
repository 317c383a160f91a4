"""Jobs' records."""

import json

from support.paths import ROOT

SAMPLE = ROOT / "tests" / "samples" / "journal-v1"


def records(state):
    """The folders of the records under a user's XDG_STATE_HOME."""
    return sorted(path.parent for path in state.glob("dlrun/jobs/*/events.jsonl") if not path.parent.is_symlink())


def events(folder, *names):
    """Those with these names, or all. A line that is still being written is left out."""
    found = map(json.loads, (folder / "events.jsonl").read_text().split("\n")[:-1])
    return [event for event in found if not names or event["event"] in names]


def changed_sample(machine, change):
    """A record's folder with the sample's journal, whose text has gone through that function."""
    return machine.write("sample/events.jsonl", change((SAMPLE / "events.jsonl").read_text())).parent
