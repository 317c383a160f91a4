"""`python -m dlrun` stands in for `python -m torch.distributed.run`. Workers run under this interpreter."""

from ._stand_in import become_dlrun

if __name__ == "__main__":
    become_dlrun()
