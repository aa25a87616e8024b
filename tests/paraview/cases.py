"""Designs for every kind of model, and the comparison of a VTK data set with `Surrogate.predict`."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyvista

from gnocli import Surrogate
from tests.formats.make_variants import build_mesh
from tests.shape_studies import build_box_surface, build_cylinder_surface, build_flow_case

FORMATS = Path(__file__).parents[1] / "formats"
FLOW_MODEL = FORMATS / "model3-graph2-checkpoint1/flow.gno"
SOLID_MODEL = FORMATS / "model3-graph2-checkpoint1/solid.gno"
VARIANTS = FORMATS / "variants-format1"


@dataclass(frozen=True)
class Case:
    """`mesh` is the filter's input; without it, the proxy is a source."""

    model: Path
    values: dict
    mesh: object = None
    geometry: Path | None = None
    plane: str | None = None
    time_index: int = 0

    def predict_blocks(self):
        at = self.mesh if self.geometry else None
        with warnings.catch_warnings(action="ignore"):
            result = Surrogate.load(self.model).predict(
                self.geometry or self.mesh, at, self.plane, **self.values
            )
        return result[self.time_index] if isinstance(result, list) else result


def build_cases(directory):
    build_cylinder_surface(0.45).save(geometry := directory / "cylinder.stl")
    square = pyvista.from_meshio(build_mesh(1.25))
    values = {"gain": 1.25, "alloy": "steel"}
    image = pyvista.ImageData(dimensions=(9, 8, 1), spacing=(1 / 3, 1 / 7, 1), origin=(-4 / 3, -0.5, 0))
    return {
        "surface": Case(FLOW_MODEL, {"speed": 1.5}, build_cylinder_surface(0.45)),
        "source": Case(FLOW_MODEL, {"speed": 1.5}, geometry=geometry),
        "image": Case(FLOW_MODEL, {"speed": 1.5}, image, geometry),
        "parts": Case(FLOW_MODEL, {"speed": 1.5}, build_flow_case(0.45)),
        "slice": Case(SOLID_MODEL, {"load": 1.5}, build_box_surface(2.5), plane="z=0.5"),
        "network": Case(VARIANTS / "local-global.gno", values, square),
        "input_field": Case(VARIANTS / "local-global.gno", values | {"a": "0.5"}, square),
        "pod": Case(VARIANTS / "pod.gno", values, square),
        "series": Case(VARIANTS / "series.gno", values, square, time_index=1),
    }


def list_blocks(data):
    return list(data) if isinstance(data, pyvista.MultiBlock) else [data]


def assert_same_blocks(actual, expected):
    for block, expected_block in zip(list_blocks(actual), list_blocks(expected), strict=True):
        np.testing.assert_array_equal(block.points, expected_block.points)
        np.testing.assert_array_equal(block.cell_connectivity, expected_block.cell_connectivity)
        for location in ("point_data", "cell_data", "field_data"):
            arrays = getattr(block, location)
            expected_arrays = getattr(expected_block, location)
            assert set(arrays.keys()) - {"TimeValue"} == set(expected_arrays.keys())
            for name, values in expected_arrays.items():
                np.testing.assert_allclose(arrays[name], values, 1e-5, 1e-6, err_msg=name)
                assert (
                    len(
                        {
                            each.VTKObject.GetArray(name).GetComponentName(1)
                            for each in (arrays, expected_arrays)
                        }
                    )
                    == 1
                )
