"""Steps and modes of the formats in which every field has a separate list of times: Gmsh and MED."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.mesh import Location, Mesh


@dataclass(frozen=True)
class FieldHistory:
    name: str
    location: Location
    # A function that reads the values, by (step number, time)
    readers: dict[tuple[int, float], Callable[[], np.ndarray]] = field(default_factory=dict)
    component_names: tuple[str, ...] = ()
    is_in_frequency_domain: bool = False

    @property
    def is_modal(self) -> bool:
        """Neither format marks modes, but a value that several steps share is not a time."""
        return self.is_in_frequency_domain or len({time for _, time in self.readers}) < len(self.readers)


def build_opened_file(
    base_mesh: Mesh, histories: list[FieldHistory], build_block: Callable[[Mesh], Block]
) -> OpenedFile:
    """Return the steps and modes of `histories` on `mesh`.

    A field that is stored once holds at every step, unless its time is that of a step after the first.
    """
    modal = [history for history in histories if history.is_modal]
    mode_keys = sorted({key for history in modal for key in history.readers})
    others = [history for history in histories if not history.is_modal]
    times = sorted({time for history in others if len(history.readers) > 1 for _, time in history.readers})
    later_times = set(times[1:])

    def select_reader(history: FieldHistory, step: int) -> Callable[[], np.ndarray] | None:
        mode_key = mode_keys[step - len(times)] if mode_keys and step >= len(times) else None
        if history.is_modal:
            return history.readers.get(mode_key) if mode_key else None
        readers = {time: reader for (_, time), reader in history.readers.items()}
        if len(readers) == 1 and later_times.isdisjoint(readers):
            return next(iter(readers.values()))
        return None if mode_key else readers.get(times[step])

    def load_step(step: int) -> list[Block]:
        mesh = replace(base_mesh, point_fields={}, cell_fields={}, component_names={})
        for history in histories:
            if reader := select_reader(history, step):
                values = reader()
                fields = mesh.point_fields if history.location == "points" else mesh.cell_fields
                fields[history.name] = values[:, 0] if values.shape[1] == 1 else values
                if len(history.component_names) == values.shape[1] > 1:
                    mesh.component_names[history.name] = history.component_names
        mesh.cell_fields.update(base_mesh.cell_fields)
        return [build_block(mesh)]

    return OpenedFile(times, load_step, [value for _, value in mode_keys])


def scatter_rows(parts: list[tuple[np.ndarray, np.ndarray]], row_count: int) -> np.ndarray:
    """Combine (row indices, values [rows, components]) into one array, with NaN in the omitted rows."""
    indices = np.concatenate([indices for indices, _ in parts])
    values = np.concatenate([values for _, values in parts])
    is_stored = np.zeros(row_count, bool)
    is_stored[indices] = True
    shape = (row_count, values.shape[1])
    rows = np.empty(shape, values.dtype) if is_stored.all() else np.full(shape, np.nan)
    rows[indices] = values
    return rows
