"""./dev test-recovery: 200 seeded kills. DLRUN_SEED draws others, and DLRUN_KILLS sets the number for each script."""

import collections
import os

import pytest

from support.campaign import PHASES, Campaign, Script
from support.paths import FRAMEWORK_PREFIXES, LIGHTNING_PREFIX, TORCH_PREFIX

SEED = os.environ.get("DLRUN_SEED", "0")
TRANSFORMERS, OLD_TRANSFORMERS = FRAMEWORK_PREFIXES["transformers"], FRAMEWORK_PREFIXES["old-transformers"]

# A kill costs the time of the script's imports, so those that start slowly get fewer.
RUNS = {
    "torch_save": (Script("doc_torch_save.py", TORCH_PREFIX), 34),
    "dcp": (Script("doc_dcp.py", TORCH_PREFIX), 24),
    "dcp_async": (Script("doc_dcp.py", TORCH_PREFIX, ("async",), saves_in_flight=2), 24),
    "ignite": (Script("doc_ignite.py", FRAMEWORK_PREFIXES["frameworks"]), 20),
    "accelerate": (Script("doc_accelerate.py", FRAMEWORK_PREFIXES["frameworks"]), 24),
    "deepspeed": (Script("doc_deepspeed.py", FRAMEWORK_PREFIXES["deepspeed"]), 14),
    "lightning": (Script("doc_lightning.py", LIGHTNING_PREFIX, search=("resume",)), 24),
    "transformers": (Script("doc_trainer.py", TRANSFORMERS, search=("resume",)), 20),
    "old_transformers": (Script("doc_trainer.py", OLD_TRANSFORMERS, search=("resume",)), 14),
    "distilgpt2": (Script("doc_trainer.py", TRANSFORMERS, ("pretrained",), search=("resume",)), 2),
}


@pytest.fixture(scope="module")
def table(pytestconfig):
    rows = {}
    yield rows
    columns = ["kills", "step", *PHASES, "whole job"]
    lines = [f"seed {SEED}".ljust(18) + "".join(f"{column:>11}" for column in columns)]
    for name, counts in (rows | {"all": sum(rows.values(), collections.Counter())}).items():
        lines.append(name.ljust(18) + "".join(f"{counts[column]:>11}" for column in columns))
    with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print("", *lines, sep="\n")


def hub_env():
    """What a download needs of this machine's settings, and the user's own cache."""
    names = ("HF_", "SSL_CERT_", "REQUESTS_CA_BUNDLE", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
    own = {name: value for name, value in os.environ.items() if name.upper().startswith(names)}
    return {"HF_HOME": os.path.expanduser("~/.cache/huggingface"), "RES_OPTIONS": None} | own


@pytest.mark.parametrize("name", RUNS)
def test_every_run_ends_as_an_unbroken_one(dlrun, table, name):
    script, kills = RUNS[name]
    if not (script.prefix / "bin" / "python").exists():
        pytest.skip(f"the environment {script.prefix.name} is not set up: run ./dev test-recovery")
    campaign = Campaign(dlrun, script, SEED, hub_env() if "pretrained" in script.arguments else None)
    table[name] = campaign.counts
    campaign.run(int(os.environ.get("DLRUN_KILLS", kills)))
