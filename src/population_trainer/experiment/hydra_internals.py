"""The one file that uses private names of Hydra and OmegaConf.

They are why pyproject.toml caps the versions. To raise a cap, check these and run the tests.
"""

from functools import lru_cache
from typing import Any

import omegaconf.base
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import get_overrides_dirname

__all__ = ["Callbacks", "get_overrides_dirname"]


def full_key_of(node: Any) -> str:
    """Where an OmegaConf node stands in its config."""
    return node._get_full_key(None)


def remember_parsed_interpolations() -> None:
    """OmegaConf parses one each time that it is read, which takes a millisecond."""
    omegaconf.base.parse = lru_cache(1024)(omegaconf.grammar_parser.parse)
