"""`python -m dlrun.launch` stands in for `python -m torch.distributed.launch`.

Workers run under this interpreter, and get `--local-rank=N` unless `--use-env` is given.
"""

from ._stand_in import become_dlrun

if __name__ == "__main__":
    become_dlrun("--local-rank-arg")
