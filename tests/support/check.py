"""What dlrun --check --json has printed."""

import json


def findings(command, check=None):
    return [it for it in json.loads(command.stdout)["check"]["findings"] if check in (None, it["check"])]


def verdicts(command, check):
    return [(it["result"], it["text"]) for it in findings(command, check)]


def blamed(command):
    """The hosts of each check's failures and warnings. Whether the machine's own limits are generous is left aside."""
    found = {}
    for it in findings(command):
        if it["result"] in ("failed", "warning") and it["check"] not in ("nofile", "memlock"):
            found.setdefault(it["check"], []).extend(it["hosts"])
    return {check: sorted(hosts) for check, hosts in found.items()}
