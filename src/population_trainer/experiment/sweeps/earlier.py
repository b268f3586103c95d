"""Starts a sweep's folder, or makes sure that what is in it is this very sweep, from this very code."""

import json

from population_trainer.core.errors import InputError, refuse
from population_trainer.core.system import terminal
from population_trainer.core.system.ledger import Ledger
from population_trainer.experiment.runs import folders, provenance
from population_trainer.experiment.runs.folders import Manifest
from population_trainer.experiment.runs.opening import open_checkpoint
from population_trainer.experiment.sweeps.plan import COSMETIC, Plan, identity_of

EDITED, DIFFERENT = "was made before the source was edited", "has another configuration"


def claim_folder(plan: Plan) -> None:
    manifest, path, ledger = _manifest_of(plan), plan.folder / folders.SWEEP, Ledger(plan.folder)
    names = folders.SWEEP, folders.MULTIRUN, folders.RESULTS, folders.SUMMARY, folders.UNFINISHED
    if not path.exists() and any(plan.folder.rglob(folders.RUN)):
        raise _refusal(plan, "it holds other runs")
    ledger.check_replaceable(*(plan.folder / name for name in names))
    earlier = Manifest.read(path) if path.exists() else None
    if earlier is None:
        for job in plan.jobs:
            if job.folder.is_file() or any(job.folder.glob("*")):
                raise _refusal(plan, f"a job would write into {job.folder.name}, which is in use")
    else:
        for job in plan.jobs:
            if spans := earlier.parts.get(plan.name_of(job)):
                plan.parts[job] = [job.part(*span) for span in spans.values()]
        if cause := _difference(plan, earlier, manifest) or _changed_scores(plan):
            raise _refusal(plan, f"the sweep there {cause}")
    ledger.start()
    if earlier is None or _is_of_another_release(earlier, manifest):
        manifest.write(path)


def record_parts(plan: Plan) -> None:
    """For the tables and the next attempt, so it must come before any of them is launched."""
    manifest = Manifest.read(path := plan.folder / folders.SWEEP)
    manifest.parts = {
        plan.name_of(job): {part.folder.name: part.span for part in parts}
        for job, parts in plan.parts.items()
        if parts != [job]
    }
    manifest.write(path)


def _refusal(plan: Plan, reason: str) -> InputError:
    return refuse("hydra.sweep.dir", terminal.short(plan.folder), f"{reason}; choose a new folder.")


def _manifest_of(plan: Plan) -> Manifest:
    jobs = {
        plan.name_of(job): {
            "overrides": job.label.split(),
            "identity": identity_of(job),
        }
        for job in plan.jobs
    }
    source = provenance.digest(sorted({job.flat_config["source"] for job in plan.jobs}))
    versions = provenance.versions() | {"source": source}
    return Manifest(plan.command(), plan.arguments, versions, keys=plan.swept, jobs=jobs)


def _difference(plan: Plan, earlier: Manifest, now: Manifest) -> str | None:
    if _is_of_another_release(earlier, now):
        return _difference_from_another_release(plan, earlier, now)
    if earlier.jobs == now.jobs:
        return None
    is_edited = earlier.overrides == now.overrides and earlier.versions["source"] != now.versions["source"]
    return EDITED if is_edited else DIFFERENT


def _is_of_another_release(earlier: Manifest, now: Manifest) -> bool:
    return earlier.versions.get("gatelab") != now.versions["gatelab"]


def _difference_from_another_release(plan: Plan, earlier: Manifest, now: Manifest) -> str | None:
    """Its digests include the gatelab that made it, so they never match, and the parts are compared."""

    def outline(sweep: Manifest) -> tuple:
        overrides = {line for line in sweep.overrides if folders.key_of(line) not in COSMETIC}
        return overrides, {name: job["overrides"] for name, job in sweep.jobs.items()}

    if outline(earlier) != outline(now):
        return DIFFERENT
    started = (plan.folder / folders.SWEEP).stat().st_mtime
    for job in plan.jobs:
        config = json.loads(json.dumps(job.flat_config, default=str))
        if (path := job.folder / folders.RUN).exists():
            # A key that it did not have yet counts as null.
            stored = dict.fromkeys(key for key, _ in job.project.successors) | Manifest.read(path).config
            for key in stored.keys() - {"source", *COSMETIC}:
                successor = job.project.successors.get((key, str(stored[key])), stored[key])
                if config.get(key) not in (stored[key], successor):
                    return DIFFERENT
        if any(file.stat().st_mtime > started for file in provenance.users_files(config, job.project.source)):
            return EDITED
    return None if earlier.versions["torch"] == now.versions["torch"] else EDITED


def _changed_scores(plan: Plan) -> str | None:
    """No digest sees a file that the code reads, or imports by a computed name. The scores show those."""
    saved = [job for job in plan.all_parts if (job.folder / folders.CHECKPOINT).exists()]
    for job in {job.flat_config["source"]: job for job in saved}.values():
        try:
            open_checkpoint(job.project, terminal.short(job.folder))
        except InputError as error:
            return f"cannot go on ({error})"
    return None
