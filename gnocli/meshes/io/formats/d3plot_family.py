"""The layout of a d3plot family: its control words, its mesh, and the position of each state.

Upper-case names are those of the LS-DYNA Database Binary Output Files manual. Sizes are in words.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gnocli.errors import InputError, UnsolvedCaseError, warn_user
from gnocli.meshes.io.formats.lsdyna_mesh import NODE_COUNTS, Elements, Model
from gnocli.meshes.io.truncation import read_head

# The control words from index 15; "-" is one that the reader does not use.
_CONTROL_NAMES = (
    "NDIM NUMNP - NGLBV IT IU IV IA NEL8 NUMMAT8 - - NV3D NEL2 NUMMAT2 NV1D NEL4 NUMMAT4 NV2D NEIPH NEIPS "
    "MAXINT NMSPH - NARBS NELT NUMMATT NV3DT IOSHL1 IOSHL2 IOSHL3 IOSHL4 IALEMAT NCFDV1 - NADAPT NMMAT - - "
    "NPEFG NEL48 IDTDT EXTRA - - - - - - NEL20 NT3D NEL27 - NEL21P NEL15T - NEL20T NEL40P NEL64 - - - - "
    "PENOUT ENGOUT"
)
_UNSUPPORTED_WORDS = {
    "NCFDV1": "results of a CFD or multi-physics solver",
    "NEL27 NEL21P NEL15T NEL20T NEL40P NEL64": "solids with face or interior nodes",
    "PENOUT ENGOUT": "contact penetrations or energies",
}
_END_MARKER = -999999.0
_TITLE_BYTES = 72
_RIGID_MATERIAL = 20


class _WordReader:
    """Reads consecutive arrays from the first file."""

    def __init__(self, path: Path) -> None:
        head = read_head(path, 512)
        if len(head) < 512:
            raise ValueError("it ends early")
        for code in ("<i4", "<i8", ">i4", ">i8"):
            words = np.frombuffer(head, code)
            if words[11] in (0, 1, 1001) and 2 <= words[15] <= 9:  # FILETYPE and NDIM
                break
        else:
            raise InputError(
                f"{path}: does not start with the control words of a d3plot file; give the first file of the "
                "family, and unpack it if FEMZIP compressed it"
            )
        self.integer_type = np.dtype(code)
        self.real_type = np.dtype(code.replace("i", "f"))
        self.data = np.asarray(np.memmap(path, mode="r"))
        self.position = 0  # in bytes

    def read_array(self, dtype: np.dtype, *shape: int) -> np.ndarray:
        stop = self.position + math.prod(shape) * dtype.itemsize
        if min(shape) < 0 or stop > len(self.data):
            raise ValueError("it ends early")
        array = self.data[self.position : stop].view(dtype).reshape(shape)
        self.position = stop
        return array

    def read_integers(self, *shape: int) -> np.ndarray:
        return self.read_array(self.integer_type, *shape)

    def read_integer(self) -> int:
        return int(self.read_integers(1)[0])

    def skip_end_marker(self) -> bool:
        marker = np.array(_END_MARKER, self.real_type).tobytes()
        is_marker = self.data[self.position : self.position + len(marker)].tobytes() == marker
        self.position += is_marker * len(marker)
        return is_marker


@dataclass(frozen=True)
class State:
    time: float
    path: Path
    offset: int  # in bytes


class Family:
    """The files of one run. Opening it reads the mesh and the time of each state."""

    def __init__(self, path: Path) -> None:
        reader = _WordReader(path)
        self._real_type = reader.real_type
        self.control = _read_control_words(reader)
        _check_features(self.control, path)
        self.sph_flags: list[int] = []  # the number of values of each quantity of a particle
        self.is_rigid_shell: np.ndarray | None = None  # if states omit those shells
        self._trailing_size = 0  # of a state's airbag and road data
        self.model, has_states = self._read_model(reader)
        self._shapes = self._list_state_shapes()
        if min(map(min, self._shapes.values())) < 0:
            raise ValueError("its control words give a negative size")
        self._state_size = sum(map(math.prod, self._shapes.values()))
        self.states = self._index_states(path, reader.position) if has_states else []
        for member in _list_members(path):
            self.states += self._index_states(member, 0)
        times = np.array([state.time for state in self.states])
        if not np.isfinite(times).all() or (np.diff(times) < 0).any():
            raise InputError(
                f"{path}: the times of its states do not increase; delete the files that an earlier run "
                "left in the family, or run it again in an empty directory"
            )

    def map_state(self, index: int) -> dict[str, np.ndarray]:
        """Return the non-empty arrays of a state, as read-only views of its file."""
        state = self.states[index]
        words = np.asarray(np.memmap(state.path, self._real_type, "r", state.offset, (self._state_size,)))
        if not words.dtype.isnative:
            words = words.astype(words.dtype.newbyteorder())
        arrays = np.split(words, np.cumsum([math.prod(shape) for shape in self._shapes.values()]))
        pairs = zip(self._shapes.items(), arrays, strict=False)
        return {name: array.reshape(shape) for (name, shape), array in pairs if array.size}

    def _read_model(self, reader: _WordReader) -> tuple[Model, bool]:
        """Return the mesh, and whether states follow it in the first file."""
        control = self.control
        rigid_count = 0
        if control["NDIM"] in (5, 7):
            rigid_count = reader.read_integer()
            material_types = reader.read_integers(reader.read_integer())
        reader.read_integers(control["IALEMAT"])
        if control["NMSPH"]:
            self.sph_flags = np.abs(reader.read_integers(reader.read_integer() - 1)).tolist()
        airbag_size = self._skip_airbag_flags(reader)
        points = reader.read_array(reader.real_type, control["NUMNP"], 3)
        tables = {  # the nodes of each element, then its part; both are counted from 1
            "solid": reader.read_integers(control["NEL8"], 9),
            "tshell": reader.read_integers(control["NELT"], 9),
            "beam": reader.read_integers(control["NEL2"], 6),
            "shell": reader.read_integers(control["NEL4"], 5),
        }
        ids = _split_user_ids(reader.read_integers(control["NARBS"]), control)
        tables["sph"] = reader.read_integers(control["NMSPH"], 2)
        ids["sph"] = ids["node"][tables["sph"][:, 0] - 1]
        reader.read_integers(airbag_size)
        if control["NDIM"] > 5:
            self._skip_road(reader)
        reader.read_integers(5 * control["NEL48"] + 13 * control["NEL20"])  # midside nodes
        titles, has_states = _read_part_titles(reader)
        if rigid_count:
            self.is_rigid_shell = material_types[tables["shell"][:, -1] - 1] == _RIGID_MATERIAL
            if self.is_rigid_shell.sum() != rigid_count:
                raise ValueError(f"it declares {rigid_count} rigid shells, and its materials give others")
        part_ids = ids.get("part", np.array(list(titles)))
        if len(part_ids) == 0:
            part_ids = np.arange(max(table[:, -1].max(initial=0) for table in tables.values())) + 1
        elements = {
            kind: Elements(
                ids[kind],
                part_ids.astype(np.int64)[table[:, -1] - 1],
                np.subtract(table[:, : NODE_COUNTS[kind]], 1, dtype=np.int64),
            )
            for kind, table in tables.items()
            if len(table)
        }
        return Model(ids["node"], points.astype(points.dtype.newbyteorder("=")), elements, titles), has_states

    def _skip_airbag_flags(self, reader: _WordReader) -> int:
        """Return the size of the airbags' geometry, which follows later."""
        if not 0 < self.control["NPEFG"] < 10_000_000:
            return 0
        version, airbag_count = divmod(self.control["NPEFG"], 1000)
        geometry_width, particle_width, particle_count, airbag_width = reader.read_integers(4).tolist()
        reader.read_integers((version == 4) + 9 * (geometry_width + particle_width + airbag_width))
        self._trailing_size += airbag_count * airbag_width + particle_count * particle_width
        return airbag_count * geometry_width

    def _skip_road(self, reader: _WordReader) -> None:
        node_count, _, surface_count, _ = reader.read_integers(4).tolist()
        reader.read_integers(node_count, 4)
        for _ in range(surface_count):
            reader.read_integers(int(reader.read_integers(2)[1]), 4)
        self._trailing_size += 6 * surface_count

    def _list_state_shapes(self) -> dict[str, tuple[int, ...]]:
        control = self.control
        node_count = control["NUMNP"]
        has_mass_scaling, thermal_code = divmod(control["IT"], 10)
        rigid_count = 0 if self.is_rigid_shell is None else int(self.is_rigid_shell.sum())
        has_flags = control["MAXINT"] <= -10_000
        return {
            "globals": (1 + control["NGLBV"],),
            "position": (node_count * control["IU"], 3),
            "temperature": (node_count, 3) if thermal_code == 3 else (node_count * (thermal_code > 0),),
            "heat_flux": (node_count * (thermal_code > 1), 3),
            "added_mass": (node_count * has_mass_scaling,),
            "temperature_rate": (node_count * (control["IDTDT"] % 10),),
            "residuals": (node_count * (control["IDTDT"] // 10 % 10), 6),
            "velocity": (node_count * control["IV"], 3),
            "acceleration": (node_count * control["IA"], 3),
            "solid_thermal": (control["NEL8"], control["NT3D"]),
            "solid": (control["NEL8"], control["NV3D"]),
            "tshell": (control["NELT"], control["NV3DT"]),
            "beam": (control["NEL2"], control["NV1D"]),
            "shell": (control["NEL4"] - rigid_count, control["NV2D"]),
            "node_flags": (node_count * (-10_000 < control["MAXINT"] < 0),),
            "solid_flags": (control["NEL8"] * has_flags,),
            "tshell_flags": (control["NELT"] * has_flags,),
            "shell_flags": (control["NEL4"] * has_flags,),
            "beam_flags": (control["NEL2"] * has_flags,),
            "sph": (control["NMSPH"], 1 + sum(self.sph_flags)),
            "trailing": (self._trailing_size,),
        }

    def _index_states(self, path: Path, offset: int) -> list[State]:
        """Return the states of one file, which an end marker and zeros must follow."""
        word_size = self._real_type.itemsize
        file_size = path.stat().st_size
        states: list[State] = []
        with path.open("rb") as file:
            while offset + word_size <= file_size:
                file.seek(offset)
                time = np.frombuffer(file.read(word_size), self._real_type)[0]
                if time == _END_MARKER:
                    if file.read(4096).strip(b"\0"):
                        raise _create_adaptivity_error(path)
                    return states
                states.append(State(float(str(time)), path, offset))  # the shortest decimal of a float32
                offset += self._state_size * word_size
        raise UnsolvedCaseError(
            f"{path}: the file ends early; copy it again, or, if LS-DYNA was killed, delete it to read the "
            "states before it"
        )


def _read_control_words(reader: _WordReader) -> dict[str, int]:
    words = reader.read_integers(64).tolist()
    words += reader.read_integers(words[57]).tolist()
    names = _CONTROL_NAMES.split()
    return dict.fromkeys(names, 0) | dict(zip(names, words[15:], strict=False))


def _create_adaptivity_error(path: Path) -> InputError:
    return InputError(
        f"{path}: the run changes its mesh, and a case needs one mesh; run it without *CONTROL_ADAPTIVE, or "
        "export the last state as .vtu"
    )


def _check_features(control: dict[str, int], path: Path) -> None:
    if control["NADAPT"] or path.with_name(f"{path.name}aa").exists():
        raise _create_adaptivity_error(path)
    features = {
        f"{feature} ({name})": control[name] != 0
        for names, feature in _UNSUPPORTED_WORDS.items()
        for name in names.split()
    }
    features["the midside nodes of tetrahedra (TET10S8=1 in *CONTROL_OUTPUT)"] = control["NEL8"] < 0
    features["compressed rigid bodies (DCOMP above 2 in *DATABASE_EXTENT_BINARY)"] = control["NDIM"] > 7
    features["two coordinates for each node (NDIM=2)"] = control["NDIM"] == 2
    features[f"an unknown form of node data (IU={control['IU']})"] = control["IU"] not in (0, 1)
    if feature := next(filter(features.get, features), None):
        raise InputError(
            f"{path}: gno has no reader for d3plot files with {feature}; run it without that output, or "
            "export it as .vtu"
        )


def _split_user_ids(words: np.ndarray, control: dict[str, int]) -> dict[str, np.ndarray]:
    """Return the ids of the nodes, of each kind of element and, if `words` has them, of the parts."""
    names = {"node": "NUMNP", "solid": "NEL8", "beam": "NEL2", "shell": "NEL4", "tshell": "NELT"}
    if not len(words):
        return {kind: np.arange(control[name]) + 1 for kind, name in names.items()}
    if words[5] != control["NUMNP"]:
        raise ValueError(f"it has {control['NUMNP']} nodes and {words[5]} node ids")
    has_part_ids = words[0] < 0
    if has_part_ids:
        names["part"] = "NMMAT"
    arrays = np.split(words[16 if has_part_ids else 10 :], np.cumsum([control[n] for n in names.values()]))
    return dict(zip(names, arrays, strict=False))


def _read_part_titles(reader: _WordReader) -> tuple[dict[int, str], bool]:
    """Return the titles by part id, and whether states follow them."""
    titles: dict[int, str] = {}
    row_type = np.dtype([("id", reader.integer_type), ("title", f"S{_TITLE_BYTES}")])
    is_in_titles = reader.skip_end_marker()
    while is_in_titles and reader.position < len(reader.data):
        section = reader.read_integer()
        if section == 90000:
            reader.read_array(row_type["title"], 1)
        elif section in (90001, 90002, 90020):  # parts, contacts and ICFD parts
            rows = reader.read_array(row_type, reader.read_integer()).tolist()
            if section == 90001:
                titles = {part_id: title.decode(errors="replace").strip() for part_id, title in rows}
        elif 90000 < section < 100_000:  # LS-DYNA writes such sections only to a file without states
            return titles, False
        else:
            reader.position -= reader.integer_type.itemsize
            is_in_titles = False
        reader.skip_end_marker()
    return titles, bool(reader.data[reader.position :][:65536].any())


def _list_members(path: Path) -> list[Path]:
    """Return the numbered files after `path`, in order."""
    pattern = re.compile(rf"{re.escape(path.name)}(\d\d+)")
    members = {
        int(match[1]): file for file in path.parent.iterdir() if (match := pattern.fullmatch(file.name))
    }
    if missing := [number for number in range(1, len(members) + 1) if number not in members]:
        warn_user(f"{path}: {path.name}{missing[0]:02d} is missing, so the series lacks its states")
    return [members[number] for number in sorted(members)]
