"""dlrun-ctl report and list --all. slow_page.py opens the page in a browser."""

import datetime
import json
import re
from xml.etree import ElementTree

from support.records import SAMPLE, changed_sample


def report(machine, *arguments, **options):
    return machine.run("dlrun-ctl", "report", "--here", *arguments, **options)


def test_the_sample_of_format_1_is_read(machine):
    told = json.loads(report(machine, SAMPLE, "--json").stdout)
    assert (told["job_id"], told["status"]) == ("dab4944b0816", "ok")
    assert told["time"] == {
        "total": 160.974,
        "training": 52.926,
        "queued": 0,
        "start": 42.679,
        "saving": 8.302,
        "detection": 36.406,
        "restart": 10.27,
        "redone": 10.391,
    }
    assert [(it["hosts"], it["resumed_from"], it["cause"] and it["cause"]["kind"]) for it in told["attempts"]] == [
        (["n1", "n2"], None, "node_lost"),
        (["n1", "n3"], "/home/me/out/checkpoint-40", "hang"),
        (["n1", "n3"], "/home/me/out/checkpoint-80", None),
    ]
    shown = report(machine, SAMPLE).stdout
    assert "attempt 0 failed at +1m05s:\n  lost node n2: it was silent for 6s\n" in shown
    assert re.search(r"^redone work +10s +6.5%$", shown, re.MULTILINE)


def test_a_journal_that_a_power_loss_has_cut_short_is_that_of_a_lost_job(machine):
    folder = changed_sample(machine, lambda text: text[: text.index("checkpoint-160")].replace("2027-", "2020-") + "\0")
    told = json.loads(report(machine, folder, "--json").stdout)
    assert [it["status"] for it in [told, *told["attempts"]]] == ["lost", "failed", "failed", "lost"]
    assert told["attempts"][2]["last_checkpoint"] == "/home/me/out/checkpoint-120"


def test_what_cannot_be_reported_is_refused(machine):
    for change, words in [
        (lambda text: text.replace('"version":1', '"version":2'), "newer format"),
        (lambda _: "\0" * 99, "cannot be read"),
    ]:
        assert words in report(machine, changed_sample(machine, change), status=125).stderr
    assert "no job of yours called 'nothing'" in report(machine, "nothing", status=125).stderr
    assert "cannot write the page" in report(machine, SAMPLE, "--html", "no/page", status=125).stderr


def test_a_job_without_an_end_runs_if_another_host_has_just_written_to_its_record(machine):
    now = datetime.datetime.now(datetime.timezone.utc)
    for name, age in [("fresh", 30), ("stale", 200)]:
        time = (now - datetime.timedelta(seconds=age)).strftime("%Y-%m-%dT%H:%M:%S.000Z")
        event = {"time": time, "event": "job", "attempt": 0, "job_id": name, "host": "far", "command": ["/a/b", "\x1b"]}
        machine.write(machine.state / "dlrun/jobs" / name / "events.jsonl", json.dumps(event) + "\n")
    listed = [line.split() for line in machine.run("dlrun-ctl", "list", "--all", "--here").stdout.splitlines()]
    assert sorted([it[0], it[3], *it[6:]] for it in listed if it[2] == "far") == [
        ["fresh", "running", "b", r"\x1b"],
        ["stale", "lost", "b", r"\x1b"],
    ]
    assert "far" not in machine.run("dlrun-ctl", "list", "--here").stdout.split()


def test_the_page_of_a_large_job_has_few_rows_and_its_text_stays_text(machine):
    hosts = json.dumps([f"n{number}" for number in range(1, 1001)])
    nasty = "</pre><script>&\\u001b"
    folder = changed_sample(machine, lambda text: text.replace('["n1","n2"]', hosts).replace("it was silent", nasty))
    assert report(machine, folder, "--html", "page.html").stdout == ""
    page = ElementTree.parse(machine.directory / "page.html")
    assert page.find(".//pre").text.startswith(r"lost node n2: </pre><script>&\x1b for 6s")
    labels = [it.text for it in page.iterfind(".//text[@class='label']")]
    assert labels == ["time", "attempts", "n1", "n2", "n3", "n4 +996", "checkpoints", "steps a second"]
