"""Which rows a data module trains on and which it holds out, as numbers that equal rows share in any run."""

import copy
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from gatelab.sampling import TaskSampler
from population_trainer.core.data import probing
from population_trainer.core.data.source import DataSource
from population_trainer.core.statistics.folds import FOLD
from population_trainer.core.torch_internals import tree_leaves

MOST_STREAMED = 1000  # batches of a stream, which may never end
PLACES_AT_ONCE = 4_000_000


class Rows(NamedTuple):
    """A mask has a line for each seed, or one line for them all."""

    digests: np.ndarray  # [rows]
    is_trained: np.ndarray  # [seeds or 1, rows]
    is_held_out: np.ndarray  # [seeds or 1, rows]


def rows_of_table(sampler: TaskSampler, seeds: Tensor, fold: int) -> Rows:
    """As in a split, rows are the same if their inputs are. Any training row may have been sampled."""
    assert sampler.task.table is not None
    is_trained = np.ones((1, sampler.rows), bool)
    if sampler.is_split:
        seeds = seeds if sampler.seed is None else seeds[:1]
        places = torch.arange(sampler.train_rows)

        def training_rows(seed: Tensor) -> Tensor:
            return sampler.split.rows_at(sampler._keys({"seed": seed, FOLD: torch.tensor(fold)}), places)[0]

        trained = torch.vmap(training_rows, chunk_size=max(1, PLACES_AT_ONCE // sampler.rows))(seeds)
        is_trained = torch.zeros(len(seeds), sampler.rows, dtype=torch.bool).scatter(1, trained, True).numpy()
    return Rows(_digests(sampler.task.table.inputs), is_trained, ~is_trained)


def rows_of_loaders(data_source: DataSource) -> Rows:
    """A row that the loaders serve on both sides is not held out.

    Rows are often standardised by the training rows, so another split changes all their values. The order
    within each column stays, so each row gets a second digest, of its ranks in that very data set.
    """
    with probing.undone(data_source.data):
        trained, validated = list(_batches(data_source.probed.train)), list(_batches(data_source.probed.val))
    batches = trained + validated
    digests = np.concatenate([np.zeros(0, np.int64), *map(_digests, batches)])
    is_trained = np.arange(len(digests)) < sum(map(len, trained))
    if len({batch.shape[1] for batch in batches}) == 1:
        ranks = _digests(pd.DataFrame(np.vstack(batches)).rank(method="dense").to_numpy())
        digests, is_trained = np.append(digests, ranks ^ np.unique(ranks).sum()), np.tile(is_trained, 2)
    return Rows(digests, is_trained[None], ~np.isin(digests, digests[is_trained])[None])


def _batches(given: Any) -> Iterator[np.ndarray]:
    """Each as [rows, values]. Reading them must not use up anything that training will need."""
    loaders: list[Any] = [leaf for leaf in tree_leaves(given) if isinstance(leaf, DataLoader)] or [
        given or []
    ]
    for loader in loaders:
        for batch in _every_batch(loader):
            columns = [leaf for leaf in tree_leaves(batch) if isinstance(leaf, Tensor) and leaf.dim()]
            if columns := [column for column in columns if len(column) == len(columns[0]) > 0]:
                yield torch.cat([c.detach().reshape(len(c), -1).float().cpu() for c in columns], 1).numpy()


def _every_batch(loader: Any) -> Iterable[Any]:
    if isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset):
        return _own_copy(loader)
    try:
        return islice(copy.deepcopy(loader), MOST_STREAMED)
    except TypeError:  # such as a generator, which can be read only once
        return ()


def _own_copy(loader: DataLoader) -> DataLoader:
    """It shares the rows, but not the generators. It keeps a last short batch, as another epoch would."""
    sampler, batches = copy.deepcopy(
        (loader.sampler, loader.batch_sampler), {id(loader.dataset): loader.dataset}
    )
    if batches is None:
        return DataLoader(loader.dataset, None, sampler=sampler, collate_fn=loader.collate_fn)
    batches.drop_last = False  # type: ignore[attr-defined]
    return DataLoader(loader.dataset, batch_sampler=batches, collate_fn=loader.collate_fn)


def _digests(rows: np.ndarray) -> np.ndarray:
    table = pd.DataFrame(rows.astype(np.float32))
    return pd.util.hash_pandas_object(table, index=False).to_numpy().view(np.int64)
