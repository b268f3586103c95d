"""Rewrites the command lines that people type into ones that Hydra reads as they were meant."""

import argparse
import re
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from population_trainer.core.errors import refuse

#: Their values are free text, often with characters that mean something in Hydra's grammar.
TEXT_KEYS = "data.expression", "data.path", "ckpt_path"
#: What null means for each group that a run can do without. To Hydra, an empty list is no option.
NULL_OPTIONS = {"experiment": "[]", "schedule": "constant", "gradients": "backprop"}
NULL_OPTIONS |= {"callbacks": "none", "logger": "none"}


def prepared(arguments: list[str], conf: Path) -> tuple[list[str], Path | None]:
    """The arguments, and the folder of `--config-dir`, which is taken out of them."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    parser.add_argument("--config-path", "-cp")
    known, arguments = parser.parse_known_args(arguments)
    own = known.config_dir and known.config_dir.resolve()
    if own and not own.is_dir():
        raise refuse("--config-dir", known.config_dir, "there is no such folder; give one of config files.")
    arguments = rewritten(arguments, [conf, own] if own else [conf])
    if known.config_path:  # it stands in for gatelab's folder, and Hydra deals with both flags
        return [
            f"--config-path={known.config_path}",
            *([f"--config-dir={own}"] if own else []),
            *arguments,
        ], None
    return arguments, own


def rewritten(arguments: list[str], folders: list[Path]) -> list[str]:
    """`folders` hold the config files, gatelab's first."""
    is_sweep = bool({"-m", "--multirun"} & set(arguments))
    arguments = [_with_option(quoted(argument, is_sweep), folders) for argument in arguments]
    if is_resuming(arguments):
        # These keys are checked against the checkpoint's config, and the default one may not have them.
        stored = r"^(?=((model|data|objective|optimizer)\.\w+|\w[\w.]*\._target_)=)"
        arguments = [re.sub(stored, "++", line) for line in arguments]
    return _deferred(arguments, folders[0]) if is_sweep else arguments


def is_resuming(arguments: list[str]) -> bool:
    return any(re.match(r"\+*ckpt_path=(?!null$)", argument) for argument in arguments)


def _with_option(argument: str, folders: list[Path]) -> str:
    """Hydra ends in a traceback if a group is given anything but the name of an option."""
    key, _, value = argument.partition("=")
    group = key.lstrip("+")
    if not (re.fullmatch(r"\w[\w/]*", group) and value and any((f / group).is_dir() for f in folders)):
        return argument
    if group in NULL_OPTIONS:
        value = re.sub(r"(?i)(?<![^,])null(?![^,])", NULL_OPTIONS[group], value)
    try:
        override = OverridesParser.create().parse_override(f"{key}={value}")
    except HydraException:  # Hydra will say what is wrong with it
        return argument
    given: Any = override.value()
    if isinstance(given, RangeSweep):
        given = given.start
    for choice in given.list if isinstance(given, ChoiceSweep) else [given]:
        for option in choice if isinstance(choice, list) else [choice]:
            if option is None or isinstance(option, int | float | list):
                options = sorted({file.stem for f in folders for file in (f / group).glob("*.yaml")})
                raise refuse(group, option, f"choose one of {', '.join(options)}.")
    return f"{key}={value}"


def quoted(argument: str, is_sweep: bool = False) -> str:
    key, _, value = argument.partition("=")
    if key not in TEXT_KEYS or value.startswith(("'", '"', "${")) or value == "null":
        return argument
    if is_sweep:
        try:
            OverridesParser.create().parse_override(argument)
            return argument
        except HydraException:
            pass
    texts = value.split(",") if is_sweep else [value]
    return f"{key}=" + ",".join(QuotedString(text, Quote.double).with_quotes() for text in texts)


def _deferred(arguments: list[str], conf: Path) -> list[str]:
    """In `optimizer=adam,adamw optimizer.eps=1e-6`, Hydra would first try `eps` on the default optimiser,
    which has none. As a sweep over one value it is tried only on the jobs."""
    pairs = [argument.partition("=")[::2] for argument in arguments]
    groups = {key for key, value in pairs if (conf / key).is_dir() and re.search(r"[,(]", value)}
    deferred = []
    for argument, (key, value) in zip(arguments, pairs, strict=True):
        if (
            "." in key
            and (key.split(".")[0] in groups or "experiment" in groups)
            and re.match(r"(?!hydra)\w", key)
        ):
            try:
                override = OverridesParser.create().parse_override(argument)
                is_fixed = (
                    not override.is_sweep_override() and override.value() is not None
                )  # no choice(null)
            except HydraException:  # Hydra will say what is wrong with it
                is_fixed = False
            argument = f"{key}=choice({value})" if is_fixed else argument
        deferred.append(argument)
    return deferred
