"""LS-DYNA decks: nodes, elements, parts and sets."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from gnocli.errors import InputError, warn_user
from gnocli.meshes.io.blocks import OpenedFile
from gnocli.meshes.io.formats.lsdyna_keywords import Keyword, read_keywords
from gnocli.meshes.io.formats.lsdyna_mesh import NODE_COUNTS, Elements, IdSet, Model, build_block
from gnocli.meshes.io.numbering import Numbering, split_by_id

_SUFFIXES = (".k", ".key", ".dyn")
# Springs and belts are beams in the results too. Masses, and a belt's other keywords, are not cells.
_ELEMENT = re.compile(r"ELEMENT_(?:(SOLID|TSHELL|BEAM|SHELL|SPH)(_\w+)?|DISCRETE|SEATBELT)")
_ADDED_CARDS = {"ORTHO": 2, "TET4TOTET10": 0, "VOLUME": 0} | dict.fromkeys(  # by an element's option
    ("THICKNESS", "BETA", "MCID", "OFFSET", "DOF", "SECTION", "SCALAR", "PID", "ORIENTATION", "WARPAGE"), 1
)
_SET = re.compile(
    r"SET_(NODE|PART|SOLID|TSHELL|BEAM|SHELL|SEGMENT)(?:_LIST)?(_GENERATE)?(?:_COLLECT|_TITLE){0,2}"
)
_PART = re.compile(r"PART(_(INERTIA|REPOSITION|CONTACT|PRINT|ATTACHMENT_NODES|AVERAGED|COMPOSITE|TSHELL))*")
_MESH_GENERATOR = re.compile(
    r"INCLUDE_(TRANSFORM|AUTO_OFFSET|NASTRAN|BINARY)\w*|NODE_TRANSFORM|PART_(MOVE|DUPLICATE)\w*"
    r"|PERTURBATION_NODE|ALE_STRUCTURED_MESH"
)
_EXPORT_ADVICE = "export the model from your preprocessor with plain *NODE and *ELEMENT cards"
_COMPARED_NODES = 64


def open_lsdyna_deck(path: Path) -> OpenedFile:
    keywords = read_keywords(path)
    _check_keywords(keywords)
    tables = [_parse_nodes(keyword, keyword.cards) for keyword in keywords if keyword.name == "NODE"]
    if not tables:
        raise InputError(f"{path}: has no *NODE; give the main deck, which includes the mesh")
    node_ids, points = map(np.concatenate, zip(*tables, strict=True))
    nodes = Numbering(node_ids, "node")
    if not np.diff(np.sort(node_ids)).all():
        raise InputError(f"{path}: defines a node id twice; delete or renumber one of the nodes")
    tables_by_kind: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {kind: [] for kind in NODE_COUNTS}
    for keyword in keywords:
        if match := _ELEMENT.fullmatch(keyword.name):
            kind = (match[1] or "beam").lower()
            tables_by_kind[kind].append(_parse_elements(keyword, kind, (match[2] or "").split("_")[1:]))
    titles, thickness_by_part = _parse_parts(keywords)
    elements = {}
    thicknesses = []
    for kind in filter(tables_by_kind.get, NODE_COUNTS):
        rows, thickness = map(np.concatenate, zip(*tables_by_kind[kind], strict=True))
        if len(rows):
            elements[kind] = Elements(rows[:, 0], rows[:, 1], nodes.find_indices(rows[:, 2:]))
        for part_id, indices in split_by_id(rows[:, 1]).items() if kind == "shell" else ():
            thickness[indices[thickness[indices] == 0]] = thickness_by_part.get(part_id, np.nan)
        thicknesses.append(thickness)
    block = build_block(Model(node_ids, points, elements, titles), _parse_sets(keywords))
    if "shell" in elements:
        block.mesh.cell_fields["shell_thickness"] = np.concatenate(thicknesses)
    return OpenedFile([], lambda _: [block])


def read_adjacent_sets(directory: Path, model: Model) -> list[IdSet]:
    """Return the sets of the main deck in `directory` that has the nodes of `model`. Results hold no sets."""
    decks = {}
    for path in sorted(path for path in directory.iterdir() if path.suffix.lower() in _SUFFIXES):
        try:
            keywords = read_keywords(path)
            if id_sets := _parse_sets(keywords):
                _check_keywords(keywords)
                if _has_same_nodes(keywords, model):
                    decks[path] = (id_sets, {keyword.path for keyword in keywords} - {path})
        except (OSError, ValueError) as error:
            warn_user(f"{path}: its sets are not groups of the results, because it cannot be read ({error})")
    included = {path for _, paths in decks.values() for path in paths}
    candidates = [id_sets for path, (id_sets, _) in decks.items() if path not in included]
    if len(candidates) > 1:
        warn_user(f"{directory}: several decks match the results, so no set is a group; keep one of them")
    return candidates[0] if len(candidates) == 1 else []


def _has_same_nodes(keywords: Sequence[Keyword], model: Model) -> bool:
    """Compare a sample of the deck's nodes, since parsing all of them takes longer than reading a state."""
    tables = [
        _parse_nodes(keyword, keyword.cards[:: len(keyword.cards) // _COMPARED_NODES + 1])
        for keyword in keywords
        if keyword.name == "NODE"
    ]
    if not tables:
        return False
    node_ids, points = map(np.concatenate, zip(*tables, strict=True))
    if not np.isin(node_ids, model.node_ids).all():
        return False
    stored_points = model.points[Numbering(model.node_ids, "node").find_indices(node_ids)]
    # Tied contacts move nodes a little before the first state.
    return bool(np.abs(stored_points - points).max(initial=0) <= 1e-3 * np.ptp(model.points, axis=0).max())


def _check_keywords(keywords: Sequence[Keyword]) -> None:
    for keyword in keywords:
        if _MESH_GENERATOR.fullmatch(keyword.name):
            raise InputError(f"{keyword.path}: gno has no reader for *{keyword.name}; {_EXPORT_ADVICE}")


def _parse_nodes(keyword: Keyword, cards: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    rows = keyword.parse_reals(cards, (8, 16, 16, 16))
    rows = rows[rows[:, 0] != 0]
    return rows[:, 0].astype(np.int64), rows[:, 1:]


def _parse_elements(keyword: Keyword, kind: str, options: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of id, part and corner nodes, and each element's own thickness or 0."""
    if not _ADDED_CARDS.keys() >= set(options):
        raise InputError(f"{keyword.path}: gno has no reader for *{keyword.name}; {_EXPORT_ADVICE}")
    cards = keyword.cards
    stride = 1 + sum(_ADDED_CARDS[option] for option in options)
    has_thickness = kind == "shell" and {"THICKNESS", "BETA", "MCID"} & set(options)
    if kind == "sph":
        rows = keyword.parse_integers(cards, (8, 8))[:, (0, 1, 0)]
    elif kind == "solid" and not keyword.parse_integers(cards[:1], (8,) * 3)[:, 2].all():  # nodes on card 2
        nodes = keyword.parse_integers(cards[1 :: stride + 1], (8,) * 10)
        rows = np.c_[keyword.parse_integers(cards[:: stride + 1], (8, 8))[: len(nodes)], nodes[:, :8]]
        rows[nodes[:, 8] != 0, 6:] = 0  # the midside nodes of a tetrahedron
    else:
        if has_thickness:
            # These options share one card, and an element with midside nodes has another.
            has_midsides = keyword.parse_integers(cards[:1], (8,) * 7)[:, 6].any()
            stride = 2 + int(has_midsides) + len({"OFFSET", "DOF"} & set(options))
        rows = keyword.parse_integers(cards[::stride], (8,) * (2 + NODE_COUNTS[kind]))
    thickness = np.zeros(len(rows))
    if has_thickness:
        corners = keyword.parse_reals(cards[1::stride], (16,) * 4)
        thickness[: len(corners)] = corners.sum(axis=1) / np.count_nonzero(corners, axis=1).clip(min=1)
    is_cell = rows[:, 3 if kind == "beam" else 0] != 0  # not a blank card, or a spring to the ground
    for column in range(5, rows.shape[1]):  # an omitted node repeats the one before it
        np.copyto(rows[:, column], rows[:, column - 1], where=rows[:, column] == 0)
    return rows[is_cell], thickness[is_cell]


def _decode_title(card: bytes) -> str:
    return card[:72].decode(errors="replace").strip()


def _parse_parts(keywords: Sequence[Keyword]) -> tuple[dict[int, str], dict[int, float]]:
    """Return the titles and the shell thicknesses, by part id."""
    thickness_by_section = _parse_shell_sections(keywords)
    titles = {}
    thicknesses = {}
    for keyword in filter(lambda keyword: _PART.fullmatch(keyword.name), keywords):
        stride = {"PART": 2, "PART_CONTACT": 3}.get(keyword.name, max(len(keyword.cards), 1))
        for title, card in zip(keyword.cards[::stride], keyword.cards[1::stride], strict=False):
            part_id = keyword.parse_integers([card], (10,)).item()
            titles[part_id] = _decode_title(title)
            if "COMPOSITE" not in keyword.name:  # which has no section
                section = keyword.split_fields([card], (10, 10))[0, 1].strip()
                thicknesses[part_id] = thickness_by_section.get(section, np.nan)
    return titles, thicknesses


def _parse_shell_sections(keywords: Sequence[Keyword]) -> dict[bytes, float]:
    """Return the thicknesses by section id, which may be a label. One that is an expression is omitted."""
    thicknesses = {}
    for keyword in filter(lambda keyword: re.fullmatch("SECTION_SHELL(_TITLE)?", keyword.name), keywords):
        start = int(keyword.name.endswith("TITLE"))
        for first, second in zip(
            keyword.cards[start :: start + 2], keyword.cards[start + 1 :: start + 2], strict=False
        ):
            fields = np.strings.strip(keyword.split_fields([first], (10,) * 7)[0])
            with suppress(InputError):
                corners = keyword.parse_reals([second], (10,) * 4)[0]
                thicknesses[fields[0]] = float(np.where(corners, corners, corners[0]).mean())
            if fields[6] == b"1":  # ICOMP: cards of ply angles follow
                break
    return thicknesses


def _parse_sets(keywords: Sequence[Keyword]) -> list[IdSet]:
    """Return the sets that list their members or ranges of them. A segment set stands for its nodes."""
    id_sets: dict[str, IdSet] = {}
    for keyword in keywords:
        if not (match := _SET.fullmatch(keyword.name)):
            continue
        has_title = "_TITLE" in keyword.name
        cards = keyword.cards[has_title:]
        kind = match[1].lower()
        label = f"{kind}set_{keyword.parse_integers(cards[:1], (10,)).item()}"
        ids = keyword.parse_integers(cards[1:], (10,) * (4 if kind == "segment" else 8))
        ranges = ids.reshape(-1, 2) if match[2] else ids.reshape(-1, 1).repeat(2, axis=1)
        ranges = ranges[(ranges[:, 0] > 0) & (ranges[:, 0] <= ranges[:, 1])]
        if label in id_sets:  # _COLLECT
            id_sets[label] = replace(id_sets[label], ranges=np.r_[id_sets[label].ranges, ranges])
            continue
        title = _decode_title(keyword.cards[0]) if has_title else ""
        is_unique = title and all(title != other.name for other in id_sets.values())
        id_sets[label] = IdSet(title if is_unique else label, "node" if kind == "segment" else kind, ranges)
    return list(id_sets.values())
