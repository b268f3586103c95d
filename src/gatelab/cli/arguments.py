"""Rewrites the command lines that people type into ones that Hydra reads as they were meant."""

import argparse
import re
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

#: Their values are free text, often with characters that mean something in Hydra's grammar.
TEXT_KEYS = "data.expression", "data.path", "ckpt_path"


def prepared(arguments: list[str], conf: Path) -> tuple[list[str], Path | None]:
    """The arguments, and the folder of `--config-dir`, which is taken out of them."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    known, arguments = parser.parse_known_args(arguments)
    is_sweep = bool({"-m", "--multirun"} & set(arguments))
    arguments = [quoted(argument, is_sweep) for argument in arguments]
    if any(argument.startswith("ckpt_path=") and argument != "ckpt_path=null" for argument in arguments):
        # These keys are checked against the checkpoint's config, and the default one may not have them.
        arguments = [re.sub(r"^(?=(model|data|objective|optimizer)\.\w+=)", "++", line) for line in arguments]
    return _deferred(
        arguments, conf
    ) if is_sweep else arguments, known.config_dir and known.config_dir.resolve()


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
    rewritten = []
    for argument, (key, value) in zip(arguments, pairs, strict=True):
        if (
            "." in key
            and (key.split(".")[0] in groups or "experiment" in groups)
            and re.match(r"(?!hydra)\w", key)
        ):
            try:
                is_fixed = not OverridesParser.create().parse_override(argument).is_sweep_override()
            except HydraException:  # Hydra will say what is wrong with it
                is_fixed = False
            argument = f"{key}=choice({value})" if is_fixed else argument
        rewritten.append(argument)
    return rewritten
