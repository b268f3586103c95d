"""Which keys of a stored config follow others. A stored formula is never evaluated."""

import re

from population_trainer.experiment.runs.job import Job


class Links:
    def __init__(self, job: Job) -> None:
        # A checkpoint's targets were vetted as they are, so none of them may follow another key.
        self.texts = {key: link for key, link in (job.links or {}).items() if not key.endswith("_target_")}

    def followers_of(self, key: str) -> list[str]:
        """The keys that copy this one, and so can be made to follow it."""
        return [name for name, link in self.texts.items() if link == f"${{{key}}}"]

    def is_in_formula(self, key: str) -> bool:
        """Whether anything but a copy would change with it."""
        others = " ".join(link for link in self.texts.values() if link != f"${{{key}}}")
        read = [path for path in re.findall(r"[\w.]+", others) if not path[0].isdigit()]
        changed = [key, *self.followers_of(key)]
        return any(f".{path.lstrip('.')}." in f".{name}." for path in read for name in changed)
