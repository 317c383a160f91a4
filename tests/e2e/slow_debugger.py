"""Breakpoints in a PyTorch job."""

from support.paths import TORCH_PREFIX

SCRIPT = """import torch.distributed as dist
dist.init_process_group("gloo")
secret = 4100 + dist.get_rank()
dist.breakpoint(1)
dist.destroy_process_group()
"""


def test_the_prompt_of_torch_distributed(dlrun):
    dlrun.write("train.py", SCRIPT)
    job = dlrun.start("-n2", TORCH_PREFIX / "bin" / "python", "train.py", terminal=True)
    job.wait_for(r"rank 1 on \S+ is in the debugger at train.py:4")
    job.wait_for(r"\(Pdb\) ")
    job.write("up\rp secret\r")
    job.wait_for(r"^4101\s+\(Pdb\) ")
    job.write("c\r")
    job.wait()


def test_the_prompt_says_when_pytorchs_timeout_will_end_the_job(dlrun):
    dlrun.write("train.py", SCRIPT.replace("dist.breakpoint(1)", "if secret == 4101: breakpoint()\ndist.barrier()"))
    job = dlrun.start("-n2", TORCH_PREFIX / "bin" / "python", "train.py", terminal=True)
    job.wait_for(r"PyTorch's timeout of 30m will end this job in about 29m, unless rank 1")
    job.wait_for(r"rank 1 is in a debugger, at \S*train.py:5")
    job.write("c\r")
    job.wait()
