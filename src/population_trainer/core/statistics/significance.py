"""Whether one setting's networks are worse than another's by more than chance. It does not import torch.

Two tests share the level. A seed gives two settings the same sample and related weights, and the sign test
uses those pairs to find a small, steady difference among many seeds. The t-test finds a large one among
few. It is given ranks, which an infinite or a huge value cannot swamp.

Their distributions come from scipy.special, since importing scipy.stats would slow every sweep.
"""

from typing import Any

import numpy as np
import pandas as pd

LEVEL = 0.05
TESTS = 2
FEWEST_SEEDS = 5  # with fewer, one of two equal settings wins on every seed more often than `LEVEL`


def chance_of_lead(ahead: Any, behind: Any) -> Any:
    """The sign test: how often one of two equal settings would be ahead on this many of the seeds."""
    from scipy.special import bdtrc  # slow to import, and `--help` has no use for it

    return bdtrc(ahead - 1, ahead + behind, 0.5)


def chance_of_clean_sweep(networks: Any) -> Any:
    """The most often that all the networks of one setting succeed while all those of an equal one fail."""
    return 0.25**networks


def chance_of_gap(ranks: pd.Series, settings: np.ndarray, reference: int) -> np.ndarray:
    """The t-test: for each setting, how often an equal one would rank so far above the `reference`.

    It is Student's if the two have equally many networks. Otherwise the smaller sets the degrees of freedom.
    """
    from scipy.special import stdtr

    groups = ranks.groupby(settings)
    counts, means, variances = (groups.agg(name).to_numpy(float) for name in ("count", "mean", "var"))
    fewer = np.minimum(counts, counts[reference])
    with np.errstate(divide="ignore", invalid="ignore"):
        gap, own = means - means[reference], variances / counts
        error = np.sqrt(own + own[reference])
        chance = stdtr(2 * fewer - 2, -gap / error)
    # Yes-or-no results may have no spread at all, which a t-test would take for certainty.
    chance = np.where(error > 0, chance, np.where(gap > 0, chance_of_clean_sweep(fewer), 1))
    return np.where(fewer >= FEWEST_SEEDS, chance, 1)


def partners_of(values: np.ndarray, settings: np.ndarray, pairs: np.ndarray, reference: int) -> np.ndarray:
    """For each network, the value of the `reference`'s network with its seed, or NaN."""
    partners = np.full(pairs.max() + 1, np.nan)
    partners[pairs[settings == reference]] = values[settings == reference]
    return partners[pairs]


def chance_of_excess(
    values: np.ndarray, settings: np.ndarray, pairs: np.ndarray, reference: int
) -> np.ndarray:
    """For each setting, the one-sided p-value of its values being higher than the `reference`'s.

    `settings` and `pairs` number each network's setting and seed from 0. A value of NaN is left out.
    """
    partners = partners_of(values, settings, pairs, reference)
    higher, lower = (
        np.bincount(settings[side], minlength=settings.max() + 1)
        for side in (values > partners, values < partners)
    )
    by_ranks = chance_of_gap(pd.Series(values).rank(), settings, reference)
    return (TESTS * np.minimum(chance_of_lead(higher, lower), by_ranks)).clip(max=1)
