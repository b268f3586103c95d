"""Follows the plain attributes of a module through an eager fit, so that they are saved with its weights."""

from collections.abc import Iterator

from lightning import LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import nn

from population_trainer.core.errors import InputError
from population_trainer.core.state.saving import Changes, changes_between, is_inside, is_shared
from population_trainer.core.state.snapshot import Snapshot

FIX = (
    "keep it in numbers, tensors, lists or dictionaries, or give its module "
    "get_extra_state and set_extra_state"
)


class Attributes:
    """`built` is the module as it was built and set up. `saved` is what an earlier fit of it changed."""

    def __init__(self, module: LightningModule, built: Snapshot, saved: Changes) -> None:
        self.module, self.saved = module, saved
        self.built = self.started = built

    def note_start(self) -> None:
        """What Lightning's hooks have set up by now, they will set up again in a resumed fit."""
        self.started = Snapshot(self.module)

    def refuse_iterators(self) -> None:
        for path in self.built.opaque:
            value = self.built.places[path].value
            if isinstance(value, Iterator) and not hasattr(value, "write") and not self._saves_itself(path):
                raise InputError(
                    f"{path} is a {type(value).__name__}, and a checkpoint cannot hold how far it has got; "
                    f"{FIX}, or set trainer.enable_checkpointing=false."
                )

    def changes(self) -> Changes:
        now = Snapshot(self.module)
        # A global may have had its saved value already when the module was built.
        changes, unsaved = changes_between(self.built, now, filter(is_shared, self.saved))
        for path in self.started.differences(now) if unsaved else []:
            is_lost = is_inside(path, unsaved, now if path in now.places else self.started)
            if is_lost and not path.endswith(".training") and not self._saves_itself(path):
                raise InputError(f"Training changes {path} to something that cannot be saved; {FIX}.")
        is_validating = self.module.trainer.validating  # and so in evaluation mode for the moment
        return {path: c for path, c in changes.items() if not (is_validating and path.endswith(".training"))}

    def _saves_itself(self, path: str) -> bool:
        return is_overridden("on_save_checkpoint", self.module) or any(
            path.startswith(f"{name}.") and type(part).get_extra_state is not nn.Module.get_extra_state
            for name, part in self.module.named_modules(prefix="self")
        )
