"""The page of dlrun-ctl report --html, in Chromium. ./dev test-record installs that, and runs this."""

import html
import json
import re

import pytest

from support.records import SAMPLE, records

# The page allows no script, so another one frames it, and shows what an expression gives in it.
FRAME = """<iframe src="page.html" width="1100" onload="look(this.contentWindow)"></iframe><pre></pre><script>
function look(view) {
  const all = (selector) => [...view.document.querySelectorAll(selector)];
  const box = (it) => it.getBoundingClientRect();
  document.querySelector("pre").textContent = JSON.stringify(EXPRESSION);
}
</script>"""


def look(machine, job, expression):
    machine.run("dlrun-ctl", "report", "--here", job, "--html", "page.html")
    frame = machine.write("frame.html", FRAME.replace("EXPRESSION", expression))
    offline = ["unshare", "--map-root-user", "--net"]
    flags = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--user-data-dir=profile", "--dump-dom"]
    shown = machine.run(*offline, "chromium", *flags, frame.as_uri(), timeout=300).stdout
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", shown, re.DOTALL)[1]))


def test_the_timeline_is_drawn_to_scale_and_needs_nothing_else(machine):
    expression = """{
      bars: all("rect").map(it => [it.classList[0], box(it).width, view.getComputedStyle(it).fill]),
      legend: Object.fromEntries(
        all(".swatch").map(it => [it.classList[1], view.getComputedStyle(it).borderLeftColor])),
      blamed: all(".fault").map(it => all(".label").find(row => Math.abs(box(row).y - box(it).y) < 8).textContent),
      outside: all("svg *").filter(it => box(it).width && (box(it).left < box(all("svg")[0]).left
        || box(it).right > box(all("svg")[0]).right)).length,
      marks: [".checkpoint", ".rate"].map(kind => all(kind).filter(it => box(it).height > 5).length),
      causes: all("#troubles pre").map(it => it.innerText.split("\\n")[0]),
      loaded: view.performance.getEntriesByType("resource").length,
    }"""
    seen = look(machine, SAMPLE, expression)
    time = json.loads(machine.run("dlrun-ctl", "report", "--here", SAMPLE, "--json").stdout)["time"]
    bars = [bar for bar in seen["bars"] if bar[0] in time]
    scale = time.pop("total") / sum(width for _, width, _ in bars)
    drawn = {part: scale * sum(width for use, width, _ in bars if use == part) for part in time}
    assert drawn == pytest.approx(time, abs=0.5)
    assert all(colour == seen["legend"][use] for use, _, colour in bars)
    assert len(set(seen["legend"].values())) == len(time)
    assert (seen["blamed"], seen["marks"], seen["outside"], seen["loaded"]) == (["n2", "n3"], [5, 3], 0, 0)
    assert [cause.split(":")[0].split(",")[0] for cause in seen["causes"]] == [
        "lost node n2",
        "rank 1 on n3 is stopped",
    ]


def test_a_ranks_words_and_a_command_stay_text(dlrun, machine):
    nasty = "</title></pre></svg><img src=x onerror=alert(1)><script>alert(1)</script>&amp;\"'<!--"
    dlrun.run("-n1", "--max-restarts=1", "sh", "-c", 'echo "$0" >&2; exit 1', nasty, status=1)
    expression = '[all("img, script").length, ...all("code, #troubles pre, .said").map(it => it.textContent)]'
    foreign, *texts = look(machine, records(dlrun.state)[0], expression)
    assert foreign == 0
    assert [nasty in text for text in texts[:4]] == [True] * 4
