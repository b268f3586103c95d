"""Seeds the global generators, for the user's own code. The rest of this package uses `randomness.py`."""

import sys

from lightning import seed_everything


def seed_all(seed: int) -> None:
    """`seed_everything`, without the stack that torch formats for each kind of device that is not in use."""
    limit = getattr(sys, "tracebacklimit", None)
    sys.tracebacklimit = 0
    try:
        seed_everything(seed, verbose=False)
    finally:
        if limit is None:
            del sys.tracebacklimit
        else:
            sys.tracebacklimit = limit
