"""OpenFOAM's file syntax: dictionaries, macros, directives and lists, as text or binary.

No code is run. A value that needs code (#calc, #eval, #codeStream, #if) or an undefined macro is UNRESOLVED.
"""

import gzip
import re
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

# Keyword to sub-dictionary or token list. A token is a string, a token list, a dictionary or an array.
Dictionary = dict[str, Any]
UNRESOLVED = "#unresolved"
COMPONENT_COUNTS = {"label": 1, "scalar": 1, "sphericalTensor": 1, "vector": 3, "symmTensor": 6, "tensor": 9}

_TOKEN = re.compile(
    rb"(?:\s+|//[^\n]*|/\*.*?\*/)*+"
    rb'("(?:\\.|[^"\\])*+"|#\{.*?#\}|\$\{\{.*?\}\}|-?\$\{[^}]*\}|[;{}()\[\]]|(?:(?!//|/\*)[^\s;{}()\[\]"])++|\Z)',
    re.S,
)
_NESTED_LIST_END = re.compile(rb"\)\s*\)")
_PARENTHESES_TO_SPACES = bytes.maketrans(b"()", b"  ")
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_MAX_INCLUDE_DEPTH = 16


def find_file(path: Path) -> Path | None:
    """Return `path` or its gzipped form, whichever exists."""
    return next((file for file in (path, path.with_name(f"{path.name}.gz")) if file.is_file()), None)


def read_bytes(path: Path, size: int = -1) -> bytes:
    path = find_file(path) or path
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        return file.read(size)


def get_word(dictionary: Dictionary, keyword: str) -> str:
    """Return the entry's only token without quotes, or "" if there is no such token."""
    match dictionary.get(keyword):
        case [str(word)]:
            return word.strip('"')
    return ""


def get_number(dictionary: Dictionary, keyword: str) -> float:
    """Return the entry's number, or NaN."""
    try:
        return float(get_word(dictionary, keyword))
    except ValueError:
        return np.nan


class Parser:
    """A cursor in one file. Its methods raise ValueError on a syntax error."""

    def __init__(self, path: Path, case_directory: Path, include_depth: int = 0) -> None:
        self.path = path
        self.case_directory = case_directory
        self.include_depth = include_depth
        self.content = read_bytes(path)
        self.position = 0
        self.conditional_depth = 0
        self.header: Dictionary = {}
        if self.peek_token() == "FoamFile":
            self.read_token()
            self.read_token()
            self._read_entries([self.header], "}")

    def read_token(self) -> str:
        """Return the next token, or "" at the end of the file."""
        match = _TOKEN.match(self.content, self.position)
        if match is None:
            raise ValueError("a string is not closed")
        self.position = match.end()
        return match[1].decode(errors="replace")

    def peek_token(self) -> str:
        position = self.position
        token = self.read_token()
        self.position = position
        return token

    def read_dictionary(self) -> Dictionary:
        dictionary: Dictionary = {}
        self._read_entries([dictionary], "")
        return dictionary

    def read_item(self, scopes: list[Dictionary]) -> Any:
        """Read a word, a bracketed list or a dictionary."""
        token = self.read_token()
        if token == "{":
            dictionary: Dictionary = {}
            self._read_entries([*scopes, dictionary], "}")
            return dictionary
        if token in _CLOSING_BRACKETS:
            return self._read_tokens(scopes, _CLOSING_BRACKETS[token])
        if not token:
            raise ValueError("it ends early")
        return token

    def read_array(self, element_type: str) -> np.ndarray:
        """Read `N(...)` or `N{...}` in one call to NumPy. The result is [N] or [N, components]."""
        row_count = int(self.read_token())
        width = COMPONENT_COUNTS[element_type]
        shape = (row_count, width) if width > 1 else (row_count,)
        dtype = np.int64 if element_type == "label" else np.float64
        if not row_count and self.peek_token() != "(":
            return np.zeros(shape, dtype)
        if self.read_token() == "{":
            return np.full(shape, np.array(self._read_tokens([], "}"), str).astype(dtype).reshape(width))
        start = self.position
        if get_word(self.header, "format") == "binary":
            values = np.frombuffer(
                self.content, self._get_binary_dtype(element_type), row_count * width, start
            )
            self.position += values.nbytes
        else:
            self.position = self._find_list_end(row_count > 0 and element_type not in ("label", "scalar"))
            text = self.content[start : self.position].translate(_PARENTHESES_TO_SPACES)
            values = np.fromstring(text, dtype, sep=" ") if row_count else np.zeros(0, dtype)
        if self.read_token() != ")" or values.size != row_count * width:
            raise ValueError(f"a list does not have the {row_count} entries that it declares")
        return values.reshape(shape)

    def read_faces(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the offsets and point indices of a faceList or faceCompactList."""
        if get_word(self.header, "class") == "faceCompactList":
            return self.read_array("label"), self.read_array("label")
        self.read_token()
        self.read_token()
        text = self.content[self.position : self._find_list_end(True)]
        numbers = np.fromstring(text.replace(b"(", b" -1 ").replace(b")", b" "), np.int64, sep=" ")
        markers = np.flatnonzero(numbers < 0)  # each follows the point count of its face
        return np.r_[0, np.cumsum(numbers[markers - 1])], np.delete(numbers, np.r_[markers - 1, markers])

    def read_named_dictionaries(self) -> dict[str, Dictionary]:
        """Read `N(name {...} ...)`, the content of the files boundary and cellZones."""
        while (token := self.read_item([])) and not isinstance(token, list):
            pass
        return dict(zip(token[::2], token[1::2], strict=True))

    def _get_binary_dtype(self, element_type: str) -> str:
        architecture = get_word(self.header, "arch")
        byte_order = ">" if "MSB" in architecture else "<"
        if element_type == "label":
            return byte_order + ("i8" if "label=64" in architecture else "i4")
        return byte_order + ("f4" if "scalar=32" in architecture else "f8")

    def _find_list_end(self, is_nested: bool) -> int:
        if not is_nested:
            end = self.content.find(b")", self.position)
        else:
            match = _NESTED_LIST_END.search(self.content, self.position)
            end = match.end() - 1 if match else -1
        if end < 0:
            raise ValueError("it ends early")
        return end

    def _read_entries(self, scopes: list[Dictionary], terminator: str) -> None:
        dictionary = scopes[-1]
        keeps_existing = False
        while (keyword := self.read_token()) != terminator:
            if not keyword:
                raise ValueError("it ends early")
            if keyword == "#default":
                keeps_existing = True
            elif keyword.startswith("#"):
                self._apply_directive(keyword, scopes)
            elif keyword.startswith("$") and self.peek_token() != "{":
                if isinstance(entries := _look_up_macro(keyword, scopes), dict):
                    for key, value in deepcopy(entries).items():
                        self._set_entry(dictionary, key, value)
            elif keyword != ";":
                if keyword.startswith("$"):
                    keyword = str(next(iter(_look_up_macro(keyword, scopes)), keyword))
                value = self._read_value(scopes)
                if not (keeps_existing and keyword in dictionary):
                    self._set_entry(dictionary, keyword, value)
                keeps_existing = False

    def _read_value(self, scopes: list[Dictionary]) -> Any:
        if self.peek_token() == "{":
            return self.read_item(scopes)
        tokens = self._read_tokens(scopes, ";")
        return tokens[0] if len(tokens) == 1 and isinstance(tokens[0], dict) else tokens

    def _set_entry(self, dictionary: Dictionary, keyword: str, value: Any) -> None:
        if self.conditional_depth:
            dictionary[keyword] = [UNRESOLVED]
        elif isinstance(value, dict) and isinstance(dictionary.get(keyword), dict):
            for key, entry in value.items():
                self._set_entry(dictionary[keyword], key, entry)
        else:
            dictionary[keyword] = value

    def _read_tokens(self, scopes: list[Dictionary], terminator: str) -> list[Any]:
        tokens: list[Any] = []
        while self.peek_token() != terminator:
            item = self.read_item(scopes)
            if not isinstance(item, str):
                tokens.append(item)
            elif item.startswith("#"):
                if not item.startswith("#{"):
                    self._skip_argument()
                tokens.append(UNRESOLVED)
            elif item.startswith(("$", "-$")):
                value = _look_up_macro(item, scopes)
                tokens += [deepcopy(value)] if isinstance(value, dict) else value
            elif item.startswith("List<") and item[5:-1] in COMPONENT_COUNTS and self.peek_token().isdigit():
                tokens.append(self.read_array(item[5:-1]))
            elif item == "List<bool>" and get_word(self.header, "format") == "binary":
                self.position += int(self.read_token()) + len("\n()")
            else:
                tokens.append(item)
        self.read_token()
        return tokens

    def _skip_argument(self) -> None:
        depth = 0
        while token := self.read_token():
            depth += (token in _CLOSING_BRACKETS) - (token in _CLOSING_BRACKETS.values())
            if depth <= 0:
                return

    def _apply_directive(self, directive: str, scopes: list[Dictionary]) -> None:
        if directive in ("#include", "#includeIfPresent", "#sinclude"):
            self._include_file(self.read_token().strip('"'), scopes)
        elif directive == "#remove":
            item = self.read_item(scopes)
            for pattern in map(str, item if isinstance(item, list) else [item]):
                for keyword in [key for key in scopes[-1] if key == pattern or match_pattern(pattern, key)]:
                    del scopes[-1][keyword]
        elif directive in ("#if", "#ifeq", "#elif"):
            self.conditional_depth += directive != "#elif"
            self.position = max(self.content.find(b"\n", self.position), self.position)
        elif directive == "#endif":
            self.conditional_depth -= 1
        elif directive not in ("#else", "#merge", "#overwrite", "#warn", "#error"):
            self._skip_argument()
            if self.peek_token() == "(":  # #includeFunc name(arguments)
                self._skip_argument()

    def _include_file(self, name: str, scopes: list[Dictionary]) -> None:
        root = self.case_directory.absolute().as_posix()
        name = re.sub(r"^(\$FOAM_CASE|\$\{FOAM_CASE\}|<case>)", lambda _: root, name)
        name = re.sub(r"^<(constant|system)>", lambda match: f"{root}/{match[1]}", name)
        if self.include_depth >= _MAX_INCLUDE_DEPTH:
            raise ValueError(f"#include of {name} is recursive")
        if file := find_file(self.path.parent / name):
            parser = Parser(file, self.case_directory, self.include_depth + 1)
            parser.conditional_depth = self.conditional_depth
            parser._read_entries(scopes, "")


def match_pattern(keyword: str, name: str) -> bool:
    """A quoted keyword is a regular expression."""
    try:
        return keyword.startswith('"') and re.fullmatch(keyword[1:-1], name) is not None
    except re.error:
        return False


def _look_up_macro(macro: str, scopes: list[Dictionary]) -> Any:
    """Resolve $a, ${a}, -$a, and the scoped forms $a.b, $:a.b, $..a, $a/b, $/a/b, $!a/b and $../a."""
    if macro.startswith("-"):
        number = get_number({"value": _look_up_macro(macro[1:], scopes)}, "value")
        return [UNRESOLVED if np.isnan(number) else repr(-number)]
    name = macro[1:].removeprefix("{").removesuffix("}")
    if name.startswith((":", "/", "!")):
        scopes = scopes[:1]
        name = name[1:]
    elif prefix := re.match(r"(\.\./)+|\.+", name):
        scopes = scopes[: len(scopes) - (prefix[0].count("/") or len(prefix[0]) - 1)]
        name = name[prefix.end() :]
    for scope in reversed(scopes):
        for keywords in ([name], re.split(r"[./]", name)):
            value: Any = scope
            for keyword in keywords:
                value = value.get(keyword) if isinstance(value, dict) else None
            if value is not None:
                return value
    return [UNRESOLVED]
