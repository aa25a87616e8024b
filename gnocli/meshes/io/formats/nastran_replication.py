"""Nastran's replication: = copies a field of the preceding card, *x increments it, and =n repeats both."""

import re
from collections.abc import Callable
from itertools import zip_longest

from gnocli.errors import InputError
from gnocli.meshes.io.formats.nastran_cards import CardTable, parse_real


def expand_replications(table: CardTable, is_read: Callable[[str], object]) -> CardTable:
    """Return `table` with explicit cards in place of the replications whose name passes `is_read`."""
    texts: dict[int, str] = {}
    name = ""
    fields: list[str] = []
    operators: list[str] = []
    for card in table.find_replications().tolist():
        head = table.names[card].decode()
        if card - 1 not in texts:
            name = table.names[card - 1].decode() if card else ""
            fields = table.get_fields(card - 1) if is_read(name) else []
            operators = []
        name = name if head.startswith("=") else head
        if not is_read(name):
            continue
        if any(own_fields := table.get_fields(card)):
            operators = own_fields
        elif head == "==":
            operators = ["=="]
        repeat = re.fullmatch(rf"{re.escape(name)}|=+\(?(\d{{0,6}})\)?", head)
        if not (repeat and operators):
            raise InputError(f'the replication "{head}" of a {name} card is invalid; write the cards in full')
        lines = []
        for _ in range(int(repeat[1] or 1)):
            fields = _apply_operators(operators, fields)
            lines.append(",".join([name, *fields, "+"]))
        texts[card] = "\n".join(lines)
    return table.replace_cards(texts) if texts else table


def _apply_operators(operators: list[str], previous_fields: list[str]) -> list[str]:
    fields: list[str] = []
    copies_remainder = False
    for index, (operator, previous) in enumerate(zip_longest(operators, previous_fields, fillvalue="")):
        starts_line = index % 8 == 0 and index < len(operators)
        copies_remainder = operator.startswith("==") or (copies_remainder and not starts_line)
        if copies_remainder or operator == "=":
            fields.append(previous)
        elif not operator.startswith("*"):
            fields.append(operator)
        elif "." in previous + operator:
            fields.append(f"{parse_real(previous) + parse_real(operator.strip('*() ')):.15E}")
        else:
            fields.append(str(int(previous or 0) + int(operator.strip("*() "))))
    return fields
