"""LS-DYNA results: the fields of a d3plot family's states, on the undeformed mesh."""

# M elements of one kind, L integration points or layers of each

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.component_orders import SYMMETRIC_TENSOR_NAMES
from gnocli.meshes.io.formats.d3plot_family import Family
from gnocli.meshes.io.formats.lsdyna_deck import read_adjacent_sets
from gnocli.meshes.io.formats.lsdyna_mesh import build_block
from gnocli.meshes.io.tensors import compute_von_mises
from gnocli.meshes.io.truncation import read_tail
from gnocli.meshes.mesh import SolverStatus

_Arrays = dict[str, np.ndarray]
_NODE_FIELDS = ("velocity", "acceleration", "temperature", "heat_flux")
_BEAM_COMPONENTS = {"beam_force": ("axial", "shear_s", "shear_t"), "beam_moment": ("s", "t", "torsion")}
_STORED = 1000  # the value of an IOSHL word whose quantity shells have; solids have it for 999 too


def open_d3plot(path: Path) -> OpenedFile:
    family = Family(path)
    block = build_block(family.model, read_adjacent_sets(path.parent, family.model))
    if not family.states:
        return OpenedFile([], lambda _: [block], solver_status="unsolved")
    times = [state.time for state in family.states]
    return OpenedFile(times, _StateReader(family, block).load_blocks, solver_status=_read_status(path))


def _read_status(path: Path) -> SolverStatus:
    """LS-DYNA ends its message file with the kind of termination, in spaced letters."""
    prefix = path.name[: -len("d3plot")]
    for log in filter(Path.is_file, (path.with_name(prefix + name) for name in ("messag", "mes0000"))):
        ending = read_tail(log, 65536).replace(b" ", b"")
        if b"Errortermination" in ending:
            return "stopped"
        if b"Normaltermination" in ending:
            return "finished"
    return "unknown"


class _StateReader:
    def __init__(self, family: Family, block: Block) -> None:
        self._family = family
        self._block = block
        self._counts = {kind: len(elements.ids) for kind, elements in family.model.elements.items()}
        control = family.control
        self._layer_count = abs(control["MAXINT"]) % 10_000
        self._layer_width = 6 * (control["IOSHL1"] == _STORED) + (control["IOSHL2"] == _STORED)
        self._layer_width += control["NEIPS"]

    def load_blocks(self, step: int) -> list[Block]:
        state = self._family.map_state(step)
        point_fields = self._read_displacement(state)
        point_fields |= {name: state[name].copy() for name in _NODE_FIELDS if name in state}
        cell_fields = self._join_kinds({kind: self._read_cell_fields(state, kind) for kind in self._counts})
        is_alive = self._read_alive_flags(state)
        if not is_alive.all():
            last_values = self._last_intact_values
            for fields, mask in ((cell_fields, ~is_alive), (point_fields, self._find_detached(is_alive))):
                for name, values in fields.items():
                    values[mask] = last_values[name][mask] if name in last_values else np.nan
        names: dict[str, tuple[str, ...]] = {
            name: _BEAM_COMPONENTS.get(name, SYMMETRIC_TENSOR_NAMES)
            for name, values in cell_fields.items()
            if values.ndim == 2
        }
        cell_fields |= {"alive": is_alive.astype(np.uint8), **self._block.mesh.cell_fields}
        mesh = replace(
            self._block.mesh, point_fields=point_fields, cell_fields=cell_fields, component_names=names
        )
        return [replace(self._block, mesh=mesh)]

    def _read_displacement(self, state: _Arrays) -> _Arrays:
        return {"displacement": state["position"] - self._block.mesh.points} if "position" in state else {}

    def _join_kinds(self, fields_by_kind: Mapping[str, _Arrays]) -> _Arrays:
        """Concatenate the kinds of element. A solid's `stress` stands for its `stress_top`, and so on."""
        templates = {name: values for fields in fields_by_kind.values() for name, values in fields.items()}
        joined = {}
        for name, template in templates.items():
            parts = []
            for kind, fields in fields_by_kind.items():
                values = fields.get(name, fields.get(name.partition("_")[0]))
                if values is None or len(values) < self._counts[kind]:
                    values = self._fill_omitted(kind, name, values, template)
                parts.append(values)
            joined[name] = np.concatenate(parts)
        return joined

    def _fill_omitted(
        self, kind: str, name: str, values: np.ndarray | None, template: np.ndarray
    ) -> np.ndarray:
        """States may omit rigid shells, whose stress and strain are zero. Any other omitted value is NaN."""
        filled = np.full((self._counts[kind], *template.shape[1:]), np.nan, template.dtype)
        if kind != "shell" and name == "shell_thickness":  # which is then a valid input of a mixed mesh
            filled[:] = 0
        if kind == "shell" and (is_rigid := self._family.is_rigid_shell) is not None:
            filled[is_rigid] = np.nan if name.startswith(("shell", "beam")) else 0
            filled[~is_rigid] = np.nan if values is None else values
        return filled

    def _split_points(self, state: _Arrays, kind: str) -> _Arrays:
        """Return those of `stress` [M, L, 6], `plastic_strain` [M, L] and `history` that `kind` has."""
        control = self._family.control
        if kind not in state or kind == "beam":
            return {}
        rows = state[kind]
        if kind == "sph":
            flags = self._family.sph_flags
            points = rows[:, None, 1 + sum(flags[:2]) :]  # after the part, radius and pressure
            has_stress = flags[2] > 0
            has_plastic_strain = flags[3] > 0
        else:
            lowest_code = _STORED - (kind == "solid")
            has_stress = control["IOSHL1"] >= lowest_code
            has_plastic_strain = control["IOSHL2"] >= lowest_code
            if kind == "solid":
                width = 6 * has_stress + has_plastic_strain + control["NEIPH"]
                point_count = 8 if 0 < 8 * width <= rows.shape[1] else 1
            else:
                width = self._layer_width
                point_count = self._layer_count
            points = rows[:, : point_count * width].reshape(len(rows), point_count, width)
        arrays = {"stress": points[..., :6]} if has_stress else {}
        if has_plastic_strain:
            arrays["plastic_strain"] = points[..., 6 * has_stress]
        return arrays | {"history": points[..., 6 * has_stress + has_plastic_strain :]}

    def _read_cell_fields(self, state: _Arrays, kind: str) -> _Arrays:
        if kind == "beam" and kind in state:
            return {"beam_force": state[kind][:, :3], "beam_moment": state[kind][:, 3:6]}
        points = self._split_points(state, kind)
        fields = {}
        if "stress" in points:
            stress = points["stress"]
            fields["von_mises"] = _reduce_maximum(compute_von_mises(stress))
            if kind in ("shell", "tshell") and self._layer_count == 3:
                fields |= {"stress": stress[:, 0], "stress_bottom": stress[:, 1], "stress_top": stress[:, 2]}
            else:
                fields["stress"] = _average_points(stress)
                if kind in ("shell", "tshell") and self._layer_count > 1:
                    fields |= {f"stress_layer_{k + 1}": stress[:, k] for k in range(self._layer_count)}
        fields |= _reduce_plastic_strain(points)
        control = self._family.control
        if kind == "solid" and points:
            # With plastic or thermal strain tensors among the history variables, their order is uncertain.
            if self._has_strain and control["NEIPH"] >= 6 and control["IDTDT"] // 100 % 100 == 0:
                fields["strain"] = _average_points(points["history"][..., -6:])
        elif kind != "sph" and points:
            values = state[kind][:, self._layer_count * self._layer_width :]
            if kind == "shell":
                values = values[:, 8 * (control["IOSHL3"] == _STORED) :]  # after the resultants
                if control["IOSHL4"] == _STORED:
                    fields["shell_thickness"] = values[:, 0]
                    values = values[:, 3:]
            if self._has_strain:
                fields["strain"] = (values[:, :6] + values[:, 6:12]) / 2
                fields |= {"strain_bottom": values[:, :6], "strain_top": values[:, 6:12]}
        return fields

    @cached_property
    def _has_strain(self) -> bool:
        """ISTRN, which older files record only through the number of values of a shell."""
        control = self._family.control
        if control["IDTDT"] >= 100:
            return control["IDTDT"] // 10_000 % 10 == 1
        other_count = 8 * (control["IOSHL3"] == _STORED) + 4 * (control["IOSHL4"] == _STORED)
        value_count = control["NV2D"] - other_count if control["NV2D"] else control["NV3DT"]
        return value_count - self._layer_count * self._layer_width >= 12

    def _read_alive_flags(self, state: _Arrays) -> np.ndarray:
        if "node_flags" in state:
            cells = self._block.mesh.cells
            return np.logical_and.reduceat(state["node_flags"][cells.connectivity] != 0, cells.offsets[:-1])
        flags = {kind: state[f"{kind}_flags"] != 0 for kind in self._counts if f"{kind}_flags" in state}
        if "sph" in state:
            flags["sph"] = state["sph"][:, 0] > 0  # the part of a deleted particle is negated
        return np.concatenate([flags.get(kind, np.ones(count, bool)) for kind, count in self._counts.items()])

    def _find_detached(self, is_alive: np.ndarray) -> np.ndarray:
        """Return whether each node belongs to eroded elements only."""
        mesh = self._block.mesh
        is_intact = is_alive.repeat(np.diff(mesh.cells.offsets))
        is_detached = np.zeros(len(mesh.points), bool)
        is_detached[mesh.cells.connectivity[~is_intact]] = True
        is_detached[mesh.cells.connectivity[is_intact]] = False
        return is_detached

    @cached_property
    def _last_intact_values(self) -> _Arrays:
        """Each node's displacement and element's plastic strain, in the last state before its erosion."""
        values: _Arrays = {}
        for step in range(len(self._family.states)):
            state = self._family.map_state(step)
            is_alive = self._read_alive_flags(state)
            strains = {kind: _reduce_plastic_strain(self._split_points(state, kind)) for kind in self._counts}
            for name, current in (self._read_displacement(state) | self._join_kinds(strains)).items():
                mask = ~self._find_detached(is_alive)[:, None] if name == "displacement" else is_alive
                np.copyto(values.setdefault(name, current), current, where=mask)
        return values


def _reduce_maximum(values: np.ndarray) -> np.ndarray:
    """Reduce [M, L] to [M]. NumPy is slow along a short contiguous axis."""
    return np.ascontiguousarray(values.T).max(axis=0)


def _reduce_plastic_strain(points: _Arrays) -> _Arrays:
    return {name: _reduce_maximum(values) for name, values in points.items() if name == "plastic_strain"}


def _average_points(tensors: np.ndarray) -> np.ndarray:
    """Reduce [M, L, 6] to [M, 6]. LS-DYNA pads an element that has fewer than L points with zeros."""
    if tensors.shape[1] == 1:
        return tensors[:, 0]
    counts = tensors.any(axis=2).sum(axis=1, dtype=tensors.dtype)
    return np.einsum("mlc->mc", tensors) / counts.clip(min=1)[:, None]
