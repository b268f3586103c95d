"""Lists that training only appends to, such as a history of losses. The host collects their items."""

from typing import Any, NamedTuple, NoReturn

from torch import Tensor

from population_trainer.capture.findings import Again, Findings
from population_trainer.core import torch_internals
from population_trainer.core.state.kinds import put
from population_trainer.core.state.snapshot import Snapshot
from population_trainer.core.tensors import Tensors

APPENDED = "appended/"


class Leaf(NamedTuple):
    array: str
    is_number: bool


class Item(NamedTuple):
    """What is appended. Its `leaves` are constants, or name the arrays that hold them."""

    path: str
    containers: Any
    leaves: list[Any]

    def for_each_network(self, arrays: Tensors, networks: int) -> list[Any]:
        def column(leaf: Any) -> Any:
            if not isinstance(leaf, Leaf):
                return [leaf] * networks
            return (
                arrays[leaf.array].tolist()
                if leaf.is_number
                else [t.clone() for t in arrays[leaf.array].cpu()]
            )

        columns = list(map(column, self.leaves))
        return [self.containers.unflatten([values[k] for values in columns]) for k in range(networks)]


class _Journal:
    """Stands in for such a list. Any other use of it shows that the list is a part of the structure."""

    def __init__(self, path: str, journals: "Journals") -> None:
        self.path, self.journals = path, journals

    def append(self, value: Any) -> None:
        self.journals.add(self.path, value)

    def _read(self, *_: Any) -> NoReturn:
        self.journals.give_up(self.path)

    __getattr__ = __len__ = __iter__ = __getitem__ = __setitem__ = __delitem__ = __iadd__ = __add__ = _read
    __eq__ = __contains__ = __repr__ = __reduce_ex__ = _read


class Journals:
    def __init__(self, findings: Findings) -> None:
        self.findings, self.items = findings, list[Item]()  # those of the turn

    def open(self, snapshot: Snapshot, numbers: dict[int, Tensor], has_started: bool) -> None:
        self.snapshot, self.numbers, self.outputs = snapshot, numbers, dict[str, Tensor]()
        paths = self.findings.journals & snapshot.places.keys() if has_started else ()
        self.stand_ins = {path: _Journal(path, self) for path in paths}
        for path, journal in self.stand_ins.items():
            put(snapshot.places[path].owner, snapshot.places[path].key, journal)

    def add(self, path: str, value: Any) -> None:
        pairs, containers = torch_internals.tree_flatten_with_path(value)
        leaves: list[Any] = []
        for _, leaf in pairs:
            if isinstance(leaf, Tensor):
                name = f"{APPENDED}{len(self.items)}/{len(leaves)} {leaf.dtype}{list(leaf.shape)}"
                self.outputs[name], leaf = leaf.detach().clone(), Leaf(name, id(leaf) in self.numbers)
            leaves.append(leaf)
        if not _is_plain(value):
            self.give_up(path)
        self.items.append(Item(path, containers, leaves))

    def close(self) -> Tensors:
        """Puts the real lists back, and gives the outputs that hold the new items."""
        for path, journal in self.stand_ins.items():
            place = self.snapshot.places[path]
            is_in_dict = isinstance(place.owner, dict | list)
            if (place.owner[place.key] if is_in_dict else getattr(place.owner, place.key)) is not journal:
                self.give_up(path)
            put(place.owner, place.key, place.value)
        return self.outputs

    def note_growth(self) -> None:
        for path, place in self.snapshot.places.items():
            is_list = (
                type(place.value) is list
                and place.owner is not None
                and path.startswith(("self", "callback "))
            )
            if is_list and len(place.value) > len(place.contents) and path not in self.findings.read_lists:
                if path in self.findings.journals:  # through another path
                    self.give_up(path)
                self.findings.journals.add(path)
                raise Again

    def give_up(self, path: str) -> NoReturn:
        self.findings.journals.discard(path)
        self.findings.read_lists.add(path)
        raise Again


def _is_plain(value: Any) -> bool:
    """Whether a checkpoint can hold its containers."""
    if isinstance(value, dict | list | tuple):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return type(value) in (dict, list, tuple) and all(map(_is_plain, parts))
    return isinstance(value, Tensor) or type(value) in (bool, int, float, str, type(None))
