"""CGNS files, written node by node."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from gnocli.errors import InputError
from gnocli.meshes.io.read import open_file, read_mesh, read_series


def add_node(parent, name, label, value=None):
    node = parent.create_group(name, track_order=True)
    if isinstance(value, str):
        value = np.frombuffer(value.encode(), np.int8)
    data_type = "MT"
    if value is not None:
        value = np.asarray(value)
        node[" data"] = value.astype(np.int32) if value.dtype == np.int64 else value
        data_type = {"i1": "C1", "i8": "I4", "f4": "R4", "f8": "R8"}[value.dtype.str[1:]]
    for key, text, size in (("name", name, 33), ("label", label, 33), ("type", data_type, 3)):
        node.attrs[key] = np.array(text, f"S{size}")
    node.attrs["flags"] = np.int32([1])
    return node


def create_file(path):
    file = h5py.File(path, "w", track_order=True)
    file.attrs["name"] = np.array("HDF5 MotherNode", "S33")
    file.attrs["label"] = np.array("Root Node of HDF5 File", "S33")
    file.attrs["type"] = np.array("MT", "S3")
    file[" format"] = np.frombuffer(b"IEEE_LITTLE_32\0", np.int8)
    add_node(file, "CGNSLibraryVersion", "CGNSLibraryVersion_t", np.float32([4.2]))
    return file


def add_zone(file, base_name="Base", name="fluid", is_structured=True, x_start=0.0):
    """Two unit cubes along x. Unstructured, the elements 3 and 4 are their faces at z = 0."""
    base = file.get(base_name) or add_node(file, base_name, "CGNSBase_t", [3, 3])
    zone = add_node(
        base, name, "Zone_t", [[3, 2, 2], [2, 1, 1], [0, 0, 0]] if is_structured else [[12], [2], [0]]
    )
    add_node(zone, "ZoneType", "ZoneType_t", "Structured" if is_structured else "Unstructured")
    grid = add_node(zone, "GridCoordinates", "GridCoordinates_t")
    for axis, values in zip("XYZ", np.mgrid[:2.0, :2, x_start : x_start + 3][::-1], strict=True):
        add_node(grid, f"Coordinate{axis}", "DataArray_t", values if is_structured else values.ravel())
    if not is_structured:
        for section_name, element_type, first, corners in (
            ("cells", 17, 1, np.array([1, 2, 5, 4, 7, 8, 11, 10])),
            ("floor", 7, 3, np.array([1, 4, 5, 2])),
        ):
            section = add_node(zone, section_name, "Elements_t", [element_type, 0])
            add_node(section, "ElementRange", "IndexRange_t", [first, first + 1])
            add_node(section, "ElementConnectivity", "DataArray_t", np.r_[corners, corners + 1])
    return zone


def add_solution(zone, name, location, **arrays):
    solution = add_node(zone, name, "FlowSolution_t")
    add_node(solution, "GridLocation", "GridLocation_t", location)
    shape = zone[" data"][0 if location == "Vertex" else 1][::-1]
    for key, value in arrays.items():
        add_node(solution, key, "DataArray_t", np.full(shape, value, float))
    return solution


def add_condition(zone, condition_type, location, index_name, indices):
    condition = add_node(add_node(zone, "ZoneBC", "ZoneBC_t"), "wall", "BC_t", condition_type)
    add_node(condition, index_name, "IndexRange_t" if "Range" in index_name else "IndexArray_t", indices)
    if location:
        add_node(condition, "GridLocation", "GridLocation_t", location)
    return condition


@pytest.mark.parametrize("condition_type", ["BCWallViscous", "BCFarfield", "FamilySpecified", "UserDefined"])
@pytest.mark.parametrize(
    ("is_structured", "location", "index_name", "indices"),
    [
        (True, None, "PointRange", [[1, 1, 1], [3, 2, 1]]),
        (True, "KFaceCenter", "PointRange", [[1, 1, 1], [2, 1, 1]]),
        (True, "Vertex", "PointList", [[i, j, 1] for j in (1, 2) for i in (1, 2, 3)]),
        (False, "FaceCenter", "PointList", [[3], [4]]),
        (False, None, "ElementRange", [[3], [4]]),
        (False, "Vertex", "PointRange", [[1], [6]]),
    ],
)
def test_every_boundary_condition_is_a_patch(
    tmp_path, condition_type, is_structured, location, index_name, indices
):
    with create_file(tmp_path / "a.cgns") as file:
        zone = add_zone(file, is_structured=is_structured)
        add_solution(zone, "Flow", "Vertex", Pressure=5)
        condition = add_condition(zone, condition_type, location, index_name, indices)
        data = add_node(add_node(condition, "Set", "BCDataSet_t", "BCWall"), "NeumannData", "BCData_t")
        add_node(data, "HeatFlux", "DataArray_t", [1.0, 2.0])
    assert read_mesh(tmp_path / "a.cgns").groups["wall"].tolist() == list(range(6))
    wall = read_mesh(tmp_path / "a.cgns", block="wall")
    assert (wall.cell_fields["HeatFlux"].tolist(), wall.point_fields["Pressure"].tolist()) == (
        [1, 2],
        [5] * 6,
    )


def test_every_base_zone_and_solution_is_read(tmp_path):
    stresses = {f"Stress{label}": index for index, label in enumerate(["XX", "XY", "XZ", "YY", "YZ", "ZZ"])}
    with create_file(tmp_path / "a.cgns") as file:
        for index, (base_name, name) in enumerate([("A", "one"), ("A", "two"), ("B", "one"), ("C", "one")]):
            zone = add_zone(file, base_name, name, index % 2, 3.0 * index)
            add_solution(zone, "Flow", "Vertex", VelocityX=1, VelocityY=2, VelocityZ=3)
            add_solution(zone, "Turbulence", "Vertex", **stresses)
            add_solution(zone, "Cells", "CellCenter", Density=index)
    mesh = read_mesh(tmp_path / "a.cgns")
    assert mesh.cell_fields["Density"].tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert mesh.point_fields["Velocity"].tolist() == [[1, 2, 3]] * 48
    assert mesh.point_fields["Stress"][0].tolist() == [
        stresses[f"Stress{c}"] for c in mesh.component_names["Stress"]
    ]
    assert read_mesh(tmp_path / "a.cgns", block="B/one").cell_fields["Density"].tolist() == [2, 2]


@pytest.mark.parametrize(("has_times", "has_pointers"), [(True, True), (True, False), (False, False)])
def test_every_step_is_read(tmp_path, has_times, has_pointers):
    with create_file(tmp_path / "a.cgns") as file:
        zone = add_zone(file)
        for iteration in (100, 20, 5):
            add_solution(zone, f"Flow{iteration}", "CellCenter", Pressure=iteration)
        add_solution(zone, "Material", "CellCenter", Density=7)
        add_solution(add_zone(file, "Static", "solid", x_start=5.0), "Material", "CellCenter", Density=8)
        if has_times:
            iterative_data = add_node(file["Base"], "Times", "BaseIterativeData_t", [3])
            add_node(iterative_data, "TimeValues", "DataArray_t", [0.5, 1.0, 1.5])
        if has_pointers:
            names = np.array([name.ljust(32) for name in ("Flow5", "Flow20", "Flow100")], "S32")
            iterative_data = add_node(zone, "Steps", "ZoneIterativeData_t")
            add_node(
                iterative_data, "FlowSolutionPointers", "DataArray_t", names.view(np.int8).reshape(3, 32)
            )
    assert open_file(tmp_path / "a.cgns").times == ([0.5, 1, 1.5] if has_times else [1, 2, 3])
    for step, pressure in zip(read_series(tmp_path / "a.cgns"), (5, 20, 100), strict=True):
        np.testing.assert_equal(
            step.cell_fields, {"Density": [7, 7, 8, 8], "Pressure": [pressure] * 2 + [np.nan] * 2}
        )


def test_solutions_on_a_subset_and_with_rind_cells(tmp_path):
    with create_file(tmp_path / "a.cgns") as file:
        zone = add_zone(file, is_structured=False)
        add_condition(zone, "BCWall", "FaceCenter", "PointRange", [[3], [4]])
        for location, index in (("FaceCenter", 4), ("CellCenter", 1)):
            solution = add_solution(zone, location, location)
            add_node(solution, "PointList", "IndexArray_t", [[index]])
            add_node(solution, "T", "DataArray_t", [float(index)])
        solution = add_solution(add_zone(file, name="solid", x_start=5.0), "Flow", "CellCenter")
        add_node(solution, "Rind", "Rind_t", [1, 1, 0, 0, 0, 0])
        add_node(solution, "T", "DataArray_t", [[[0.0, 7, 8, 0]]])
    np.testing.assert_equal(read_mesh(tmp_path / "a.cgns").cell_fields["T"], [1, np.nan, 7, 8])
    np.testing.assert_equal(read_mesh(tmp_path / "a.cgns", block="wall").cell_fields["T"], [np.nan, 4])


def test_two_solutions_of_one_field_are_refused_by_name(tmp_path):
    with create_file(tmp_path / "a.cgns") as file:
        zone = add_zone(file)
        add_solution(zone, "Initial", "Vertex", Pressure=0)
        add_solution(zone, "Final", "Vertex", Pressure=1)
    with pytest.raises(InputError, match="Initial and Final hold Pressure") as error:
        read_mesh(tmp_path / "a.cgns")
    assert "damaged" not in str(error.value)


def test_the_adf_container(tmp_path):
    """The CGNS library converted this file from add_zone, with a wall and a cell solution."""
    path = Path(__file__).with_name("two_cubes_adf.cgns")
    mesh = read_mesh(path)
    assert (mesh.cell_fields["Density"].tolist(), mesh.groups["wall"].tolist()) == ([3, 3], list(range(6)))
    (tmp_path / "a.cgns").write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="ends early"):
        read_mesh(tmp_path / "a.cgns")


def test_a_vertex_region_without_data_is_a_group(tmp_path):
    with create_file(tmp_path / "a.cgns") as file:
        region = add_node(add_zone(file, is_structured=False), "tip", "ZoneSubRegion_t")
        add_node(region, "PointList", "IndexArray_t", [[9], [12]])
        add_node(region, "GridLocation", "GridLocation_t", "Vertex")
    assert read_mesh(tmp_path / "a.cgns").groups["tip"].tolist() == [8, 11]
