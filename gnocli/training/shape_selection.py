"""Whether the network reads the design's surface or the solver's mesh."""

from collections.abc import Sequence

import numpy as np

from gnocli.data.dataset import CaseRecord, Dataset
from gnocli.data.shape_encoding import extract_case_surface
from gnocli.data.spill_store import LazySequence
from gnocli.errors import InputError
from gnocli.meshes.surfaces.extraction import fit_surface_frame
from gnocli.meshes.surfaces.surface import SurfaceFrame
from gnocli.recipe.kinds import LocalGlobal
from gnocli.recipe.schema import Recipe

_COMPARED_CASES = 32
_SHAPE_TOLERANCE = 2e-3  # of the surfaces' moments; remeshing one shape changes them less


def choose_surface_frame(
    recipe: Recipe, dataset: Dataset, records: Sequence[CaseRecord]
) -> SurfaceFrame | None:
    """Return the frame of the surfaces of `records`, or None if the network is to read the mesh."""
    model = recipe.model
    senders = model.senders if isinstance(model, LocalGlobal) else "mesh"
    part_outputs = [variable.name for variable in dataset.outputs if variable.part]
    if part_outputs:
        requirement = f'the output "{part_outputs[0]}" on a part'
    else:
        requirement = (
            "data.geometry" if recipe.data.geometry else "model.senders: surface" * (senders == "surface")
        )
    if senders == "mesh":
        objection = (
            "model.senders is mesh" if isinstance(model, LocalGlobal) else f"model.kind is {model.kind}"
        )
    elif recipe.graph.radius != "auto":
        objection = "graph.radius is set"
    else:
        objection = "data.periods is set" if recipe.data.periods and not recipe.data.geometry else ""
    if requirement and objection:
        raise InputError(
            f"{requirement} needs the network that reads the surface, but {objection}; remove one of the two"
        )
    has_input_fields = any(variable.source != "table" for variable in dataset.inputs)
    # On plane regions and on shells, the mesh's own nodes gave lower errors.
    suits_default = model.kind == "auto" and records[0].case.geometry.dim == 3 and not has_input_fields
    if not requirement and (objection or not suits_default):
        return None
    meshes = LazySequence(lambda record: ((case := record.case).mesh, case.geometry), records)
    try:
        frame = fit_surface_frame(meshes, dataset.geometry_groups, dataset.read_options.groups)
    except InputError as error:
        if requirement:
            raise InputError(f"{error}\nThe surface is needed for {requirement}.") from None
        return None
    return frame if requirement or _suits_surface(frame, records) else None


def _suits_surface(frame: SurfaceFrame, records: Sequence[CaseRecord]) -> bool:
    """The shapes must vary, and each input group must lie on the surface."""
    moments = []
    for record in records[:: -(-len(records) // _COMPARED_CASES)]:
        surface = extract_case_surface(record.case, frame)
        if not all(name in surface.groups for name in frame.input_groups):
            return False
        measures = surface.measures / surface.measures.sum()
        moments.append(
            [*surface.bounds.ravel(), *measures @ surface.centres, surface.measures.sum() ** (1 / frame.dim)]
        )
    return bool(np.ptp(moments, axis=0).max() > _SHAPE_TOLERANCE * frame.length)
