"""Input decks that include other files."""

import re
from collections.abc import Callable
from pathlib import Path


def read_deck_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def read_with_includes(path: Path, include: re.Pattern[str], select_text: Callable[[str], str] = str) -> str:
    """Return the text of `path`, with each match of `include` replaced by the file that its group 1 names.

    Names are resolved from the directory of the main deck, and then from that of the including file.
    `select_text` returns the part of the main deck to read; other parts may include missing files.
    """

    def expand_text(text: str, files: tuple[Path, ...]) -> str:
        def expand_match(match: re.Match[str]) -> str:
            name = "".join(line.strip() for line in match[1].strip("'\"").splitlines()).replace("\\", "/")
            candidates = [path.parent / name, files[-1].parent / name]
            file = next(filter(Path.exists, candidates), candidates[0]).resolve()
            if file in files:
                raise ValueError(f"{file.name} includes itself")
            return expand_text(read_deck_text(file), (*files, file))

        # `include` starts with a newline, which is several times faster to search for than ^.
        return include.sub(expand_match, f"\n{text}")

    return expand_text(select_text(read_deck_text(path)), (path.resolve(),))
