"""Names as YAML text."""

import re
from collections.abc import Sequence

import yaml

MAX_LISTED_NAMES = 12  # per comment


def format_yaml_list(names: Sequence[str]) -> str:
    return f"[{', '.join(map(format_yaml_scalar, names))}]"


def format_yaml_scalar(text: str) -> str:
    """Quote `text` unless YAML would parse it as the same string."""
    if re.fullmatch(r"([^\W\d]|\.\./)[\w./*-]*", text) and yaml.safe_load(text) == text:
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=2**30).rstrip("\n")
