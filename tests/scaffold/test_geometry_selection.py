from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gnocli.data.table import read_table
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.scaffold.boundary_measurement import summarise_boundary
from gnocli.scaffold.geometry_selection import find_shape_columns, propose_geometry
from gnocli.scaffold.scan import DirectoryScan, FieldSummary, SampledCase
from tests.scaffold.flows import BODY, DOMAIN, build_body, build_flow, write_table

WHEEL = (1, 1.5, -2, -1.6, -0.2, 0.2)  # on the ground


def build_scan(flows, field_names=("U", "p")):
    fields = dict.fromkeys(field_names, FieldSummary("", None, False, 0))
    paths = [Path(f"run_{index}.vtm") for index in range(len(flows))]
    samples = [
        SampledCase(fields, [], 0, True, path, len(mesh.cells), {}, summarise_boundary(mesh))
        for path, mesh in zip(paths, map(convert_to_mesh, flows), strict=True)
    ]
    return DirectoryScan(Path(), paths, None, [], None, [], samples)


@pytest.mark.parametrize(
    "build_case, expected",
    [
        pytest.param(lambda k: build_flow({"car": build_body(1 + k)}), ["car"], id="body"),
        pytest.param(
            lambda k: build_flow({"car": build_body(1 + k)}, np.multiply(DOMAIN, 1 + 0.05 * k)),
            ["car"],
            id="outer boundary moves slightly",
        ),
        pytest.param(
            lambda k: build_flow({"car": build_body(1 + k)}, np.multiply(DOMAIN, 10 + 10 * k)),
            ["car"],
            id="far field scales",
        ),
        pytest.param(
            lambda k: build_flow({"car": build_body(1 + k), "wheel": WHEEL}),
            ["car", "wheel"],
            id="fixed wheel",
        ),
        pytest.param(
            lambda k: build_flow({"car": build_body(1 + k)}, (-3, 5, -2, 2, 0, 2)), ["car"], id="half model"
        ),
        pytest.param(
            lambda k: build_flow({"car": build_body(1 + k)}, (-3, 5, -2, 2, 0, 0.1)),
            ["car"],
            id="one cell thick",
        ),
        pytest.param(
            lambda k: build_flow({"car": build_body(1 + k)}, (-3, 5, -2, 2 + 2 * k, -2, 2)),
            [],
            id="channel height varies too",
        ),
        pytest.param(lambda k: build_flow({}, (0, 8, 0, 1 + k, 0, 1)), [], id="duct"),
    ],
)
def test_geometry_is_the_body_if_only_its_shape_varies(build_case, expected):
    geometry = propose_geometry(build_scan([build_case(k) for k in (0, 0.2, 0.4)]))
    assert (geometry.groups, geometry.shape_varies) == (expected, True)


def test_remeshing_is_no_variation_of_the_shape():
    geometry = propose_geometry(build_scan([build_flow({"car": BODY}, point_count=n) for n in (30, 41, 52)]))
    assert (geometry.body_groups, geometry.groups, geometry.shape_varies) == (["car"], [], False)


def test_geometry_of_a_solid_is_its_whole_boundary():
    scan = build_scan([build_flow({"hole": build_body(length)}) for length in (1, 2)], ["U", "S"])
    geometry = propose_geometry(scan)
    assert (geometry.body_groups, geometry.groups, geometry.shape_varies) == ([], [], True)


@pytest.mark.parametrize("field_names", [("U", "p"), ("DISP",)])
def test_only_columns_that_the_shape_determines_are_found(tmp_path, field_names):
    rng = np.random.default_rng(0)
    names = ["length", "height", *(f"noise{index}" for index in range(10))]
    rows = [dict(zip(names, values, strict=True)) for values in rng.uniform(0.5, 1.5, (12, len(names)))]
    write_table(tmp_path, rows)
    flows = [
        build_flow({"car": build_body(row["length"], row["height"])}, point_count=3 + index % 2)
        for index, row in enumerate(rows)
    ]
    scan = replace(build_scan(flows, field_names), table=read_table(tmp_path / "cases.csv"))
    geometry = propose_geometry(scan)
    assert find_shape_columns(scan, geometry, names) == ["length", "height"]
    assert find_shape_columns(replace(scan, samples=scan.samples[:5]), geometry, names) == []
    deformed_samples = [replace(sample, cell_count=100) for sample in scan.samples]
    assert find_shape_columns(replace(scan, samples=deformed_samples), geometry, names) == []
