"""Arithmetic expressions in a recipe. They are parsed and checked against a whitelist, and never executed."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from gnocli.errors import InputError, match_name, suggest_name

MAX_LENGTH = 1_000  # characters
MAX_DEPTH = 100  # of the syntax tree

_OPERATORS: dict[type[ast.AST], Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,  # unlike **, it never returns a complex number
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_UNARY_NAMES = "sin cos tan asin acos atan sinh cosh tanh radians degrees sqrt cbrt exp log log10"
# By name, the function and its argument count; None is two or more.
_FUNCTIONS: dict[str, tuple[Callable[..., float], int | None]] = {
    **{name: (getattr(math, name), 1) for name in _UNARY_NAMES.split()},
    "abs": (abs, 1),
    "atan2": (math.atan2, 2),
    "hypot": (math.hypot, None),
    "min": (min, None),
    "max": (max, None),
}
_TOKEN = re.compile(
    r"`(?P<quoted>[^`]+)`|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)|(?P<name>[^\W\d]\w*)"
    r"|(?P<symbol>\*\*|[-+*/(),])|(?P<invalid>\S)"
)
_SYNTAX_HINT = "use numbers, names, + - * / ** and functions, as in 0.5 * speed**2"


@dataclass(frozen=True)
class _Call:
    function: Callable[..., float]
    arguments: tuple["_Node", ...]


_Node = float | str | _Call  # a number, a name, or an operator or function with its arguments


def list_names(text: str) -> list[str]:
    """Return the distinct variable names in `text`, in order. Raise an InputError if it is invalid."""
    return list(_parse_expression(text)[1])


def evaluate_expression(text: str, values: Mapping[str, float | str]) -> float:
    """Return the finite value of `text`. Its names match the keys of `values` in any letter case.

    Raises:
        InputError: `text` is invalid, a name is unknown or not a finite number, or the result is undefined.
    """
    tree, names = _parse_expression(text)
    numbers = {}
    for name in names:
        if (key := match_name(name, values)) is None:
            raise _build_error(text, f'has the unknown name "{name}"; {suggest_name(name, [*values, "pi"])}')
        if isinstance(value := values[key], str) or not math.isfinite(value):
            raise _build_error(text, f'needs a finite number for "{name}", whose value is "{value}"')
        numbers[name] = float(value)
    try:
        return _evaluate_node(tree, numbers)
    except ZeroDivisionError:
        cause = "divides by zero"
    except OverflowError:
        cause = "overflows"
    except ValueError:
        cause = "has an argument outside the domain of a function or power"
    assignments = ", ".join(f"{name} = {number:g}" for name, number in numbers.items())
    raise _build_error(text, f"{cause} at {assignments}" if numbers else cause)


def _evaluate_node(node: _Node, numbers: Mapping[str, float]) -> float:
    if isinstance(node, _Call):
        result = node.function(*(_evaluate_node(argument, numbers) for argument in node.arguments))
    else:
        result = numbers[node] if isinstance(node, str) else node
    if not math.isfinite(result):
        raise OverflowError
    return result


@lru_cache(maxsize=1024)
def _parse_expression(text: str) -> tuple[_Node, tuple[str, ...]]:
    """Return the syntax tree of `text` and its variable names."""
    source, operands = _replace_operands(text)
    names: dict[str, None] = {}

    def convert_node(node: ast.AST, depth: int) -> _Node:
        if depth > MAX_DEPTH:
            raise _build_error(text, f"is nested more than {MAX_DEPTH} deep; split it")
        match node:
            case ast.Name(id=placeholder):
                operand = operands[placeholder]
                if operand["number"] or operand["name"] == "pi":
                    return float(operand["number"] or math.pi)
                names[name := operand["name"] or operand["quoted"]] = None
                return name
            case ast.UnaryOp(op=sign) if type(sign) in _OPERATORS:
                function = _OPERATORS[type(sign)]
                arguments = [node.operand]
            case ast.BinOp(op=operation) if type(operation) in _OPERATORS:
                function = _OPERATORS[type(operation)]
                arguments = [node.left, node.right]
            case ast.Call(func=ast.Name(id=placeholder), keywords=[]) if operands[placeholder]["name"]:
                arguments = node.args
                function = _find_function(text, operands[placeholder]["name"], len(arguments))
            case _:
                raise _build_error(text, f"has invalid syntax; {_SYNTAX_HINT}")
        return _Call(function, tuple(convert_node(argument, depth + 1) for argument in arguments))

    try:
        root = ast.parse(source, mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):  # the last two are the parser's limits on nesting
        raise _build_error(text, f"has invalid syntax; {_SYNTAX_HINT}") from None
    return convert_node(root, 1), tuple(names)


def _replace_operands(text: str) -> tuple[str, dict[str, re.Match[str]]]:
    """Return Python source with a placeholder for each name and number, and the token of each placeholder.

    Thus a parameter may be called `lambda`, and no literal is an integer of unbounded size.
    """
    if len(text) > MAX_LENGTH:
        raise _build_error(text, f"is longer than {MAX_LENGTH:,} characters; split it")
    operands = {}
    tokens = []
    for token in _TOKEN.finditer(text):
        if token["invalid"] == "^":
            raise _build_error(text, "has ^; write a power with **, as in speed**2")
        if token["invalid"]:
            raise _build_error(
                text, f"has the character {token[0]!r}; {_SYNTAX_HINT}, and put any other name in `backticks`"
            )
        tokens.append(token["symbol"] or f"_{token.start()}")
        operands[tokens[-1]] = token
    if tokens.count("(") != tokens.count(")"):
        raise _build_error(text, "has unbalanced parentheses; inside { }, put a value with a comma in quotes")
    return " ".join(tokens), operands


def _find_function(text: str, name: str, argument_count: int) -> Callable[..., float]:
    if name.casefold() not in _FUNCTIONS:
        raise _build_error(text, f'has the unknown function "{name}"; {suggest_name(name, _FUNCTIONS)}')
    function, expected_count = _FUNCTIONS[name.casefold()]
    if argument_count != (expected_count or max(argument_count, 2)):
        raise _build_error(
            text, f"calls {name} with {argument_count} arguments; give it {expected_count or '2 or more'}"
        )
    return function


def _build_error(text: str, cause: str) -> InputError:
    return InputError(f'the expression "{text[:80]}" {cause}')
