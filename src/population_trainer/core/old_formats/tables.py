"""Gives a table of results of format 1 what today's have."""

from typing import Any

import pandas as pd


def with_fingerprints(results: pd.DataFrame, config: dict[str, Any]) -> pd.DataFrame:
    """Format 1 has none. There, networks are the same if they had a fixed start and scored the same."""
    if "fingerprint" in results:
        return results
    is_drawn = {config.get("model.init"), config.get("model.bias_init") or "zeros"} - {"zeros", "constant"}
    is_fixed = not is_drawn or config.get("model.init_scale") == 0 or isinstance(config.get("weights"), list)
    telling = results.filter(regex="(loss|accuracy|step|steps)$") if is_fixed else results[["seed"]]
    return results.assign(fingerprint=pd.util.hash_pandas_object(telling, index=False).astype("uint32"))
