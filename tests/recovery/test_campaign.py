"""A few of the kills of slow_campaign.py."""

from support.campaign import Campaign, Script
from support.paths import TORCH_PREFIX


def test_a_script_with_torch_save_ends_as_an_unbroken_one(dlrun, torch_python):
    campaign = Campaign(dlrun, Script("doc_torch_save.py", TORCH_PREFIX), seed=1)
    campaign.run(kills=2)
    assert (campaign.counts["kills"], campaign.counts["step"], campaign.counts["whole job"]) == (2, 1, 1)
