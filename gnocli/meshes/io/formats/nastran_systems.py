"""Nastran's coordinate systems, which may be defined in other systems or by grid points."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.io.formats.nastran_cards import CardTable, parse_real
from gnocli.meshes.io.numbering import Numbering, split_by_id


@dataclass(frozen=True)
class CoordinateSystem:
    system_type: str  # R, C or S: rectangular, cylindrical or spherical
    origin: np.ndarray
    axes: np.ndarray  # rows, in the basic system

    def convert_to_basic(self, coordinates: np.ndarray) -> np.ndarray:
        """Convert `coordinates` [..., 3]: (x, y, z), (r, theta, z) or (r, theta, phi), in degrees."""
        if self.system_type != "R":
            radius = coordinates[..., 0]
            azimuth = np.radians(coordinates[..., 1])
            height = coordinates[..., 2]
            if self.system_type == "S":
                polar_angle = azimuth
                azimuth = np.radians(coordinates[..., 2])
                height = radius * np.cos(polar_angle)
                radius = radius * np.sin(polar_angle)
            coordinates = np.stack([radius * np.cos(azimuth), radius * np.sin(azimuth), height], axis=-1)
        return self.origin + coordinates @ self.axes

    def compute_directions(self, points: np.ndarray) -> np.ndarray:
        """Return [P, 3, 3]: at each of the basic `points`, the unit vectors of the coordinates as rows."""
        if self.system_type == "R":
            return np.broadcast_to(self.axes, (len(points), 3, 3))
        x, y, z = self.axes @ (points - self.origin).T
        radius = np.hypot(x, y)
        is_on_axis = radius <= 1e-7 * np.abs(points).max(axis=1)  # within the rounding of single precision
        azimuth = np.where(is_on_axis, 0, np.arctan2(y, x))[:, None]
        radial = np.cos(azimuth) * self.axes[0] + np.sin(azimuth) * self.axes[1]
        tangential = np.cross(self.axes[2], radial)
        if self.system_type == "S":
            polar_angle = np.arctan2(radius, z)[:, None]
            radial = np.sin(polar_angle) * radial + np.cos(polar_angle) * self.axes[2]
            return np.stack([radial, np.cross(tangential, radial), tangential], axis=1)
        return np.stack([radial, tangential, np.cross(radial, tangential)], axis=1)


# A CORD card's name, and its fields after the system's id
SystemDefinitions = Mapping[int, tuple[str, list[str]]]


def parse_system_definitions(table: CardTable) -> SystemDefinitions:
    definitions = {}
    for card in np.flatnonzero(np.strings.startswith(table.names, b"CORD")).tolist():
        name = table.names[card].decode()
        fields = table.get_fields(card) + [""] * 11
        definitions[int(fields[0])] = name, fields[1:]
        if name.startswith("CORD1") and fields[4]:  # a second system on the same card
            definitions[int(fields[4])] = name, fields[5:]
    return definitions


class CoordinateSystems:
    """Resolves `definitions` on demand. The grid points `nodes` have `coordinates` in `system_ids`."""

    def __init__(
        self,
        definitions: SystemDefinitions,
        nodes: Numbering,
        system_ids: np.ndarray,
        coordinates: np.ndarray,
    ) -> None:
        self._definitions = dict(definitions)
        self._nodes = nodes
        self._system_ids = system_ids
        self._coordinates = coordinates
        self._systems = {0: CoordinateSystem("R", np.zeros(3), np.eye(3))}

    def compute_positions(self, indices: np.ndarray) -> np.ndarray:
        """Return the positions in the basic system of the grid points at `indices`."""
        points = self._coordinates[indices]
        for system_id, members in split_by_id(self._system_ids[indices]).items():
            if system_id:
                points[members] = self.resolve_system(system_id).convert_to_basic(points[members])
        return points

    def compute_directions(self, system_ids: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return `CoordinateSystem.compute_directions` at each of `points`, for its entry of `system_ids`."""
        directions = np.empty((len(points), 3, 3))
        for system_id, members in split_by_id(system_ids).items():
            directions[members] = self.resolve_system(system_id).compute_directions(points[members])
        return directions

    def resolve_system(self, system_id: int) -> CoordinateSystem:
        if system_id in self._systems:
            return self._systems[system_id]
        if system_id not in self._definitions:
            raise InputError(f"the coordinate system {system_id} is undefined or circular; add its CORD card")
        name, fields = self._definitions.pop(system_id)  # so that a circular definition ends above
        if re.fullmatch("CORD2[RCS]", name):
            coordinates = np.reshape(list(map(parse_real, fields[1:10])), (3, 3))
            points = self.resolve_system(int(fields[0] or 0)).convert_to_basic(coordinates)
        elif re.fullmatch("CORD1[RCS]", name):
            points = self.compute_positions(self._nodes.find_indices(list(map(int, fields[:3]))))
        else:
            raise InputError(f"gno has no reader for the card {name}; define system {system_id} with CORD2R")
        origin, on_z_axis, in_xz_plane = points
        z_axis = on_z_axis - origin
        y_axis = np.cross(z_axis, in_xz_plane - origin)
        if not y_axis.any():
            raise InputError(f"the points of {name} {system_id} are collinear; correct the card")
        axes = np.array([np.cross(y_axis, z_axis), y_axis, z_axis])
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        self._systems[system_id] = CoordinateSystem(name[-1], origin, axes)
        return self._systems[system_id]
