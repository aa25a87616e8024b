from dataclasses import replace

import meshio
import numpy as np
import pytest
import pyvista as pv
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from gnocli.meshes.io.read import convert_to_mesh, read_mesh, read_series
from gnocli.meshes.io.write import convert_to_pyvista, write_mesh, write_series
from gnocli.meshes.mesh import create_empty_cells

NAMES = ['p<0.5 & "wall"', "Température", "=A1", "a'b > c", " two  spaces ", "&amp;", "压力"]


def create_square(**changes):
    points = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]) + 1e6 + 1e-3
    return replace(convert_to_mesh(meshio.Mesh(points, [("triangle", [[2, 3, 0], [0, 1, 2]])])), **changes)


def test_field_names_round_trip(tmp_path):
    fields = {name: np.full(4, float(index)) for index, name in enumerate(NAMES)}
    write_mesh(create_square(point_fields=fields, field_data=fields), tmp_path / "a.vtu")
    grid = pv.read(tmp_path / "a.vtu")
    assert {name: values[0] for name, values in grid.point_data.items()} == {
        name: values[0] for name, values in fields.items()
    }
    assert list(read_mesh(tmp_path / "a.vtu").field_data) == NAMES


def test_field_types_round_trip_and_vectors_are_padded(tmp_path):
    stress = np.arange(36.0).reshape(4, 3, 3)
    mesh = create_square(
        point_fields={"stress": stress, "fixed": np.arange(4) < 1, "u": np.ones((4, 2), np.float32)},
        cell_fields={"material": np.array(["steel", "béton"]), "id": np.array([2**60 + 1, -1])},
        field_data={"Re": np.array(100.0), "solver": np.array(["a <b>"])},
    )
    write_mesh(mesh, tmp_path / "a.vtu")
    for grid in (pv.read(tmp_path / "a.vtu"), convert_to_pyvista(mesh)):
        np.testing.assert_array_equal(grid.points, mesh.points)
        np.testing.assert_array_equal(grid["stress"].reshape(4, 3, 3), stress)
        assert grid.cell_connectivity.tolist() == [2, 3, 0, 0, 1, 2]
        assert grid["fixed"].tolist() == [1, 0, 0, 0] and grid["id"].tolist() == [2**60 + 1, -1]
        assert grid["u"].tolist() == [[1, 1, 0]] * 4 and grid["u"].dtype == np.float32
        assert grid["material"].tolist() == ["steel", "béton"]
        assert grid.field_data["Re"].tolist() == [100] and grid.field_data["solver"][0] == "a <b>"


@given(
    arrays.arrays(
        arrays.integer_dtypes() | arrays.unsigned_integer_dtypes() | arrays.floating_dtypes(sizes=(32, 64)),
        st.sampled_from([(4,), (4, 3), (4, 6)]),
    )
)
def test_numeric_arrays_round_trip_exactly(tmp_path_factory, values):
    path = tmp_path_factory.mktemp("w") / "a.vtu"
    write_mesh(create_square(point_fields={"f": values[::-1]}), path)
    restored = read_mesh(path).point_fields["f"]
    np.testing.assert_array_equal(restored, values[::-1])
    assert restored.dtype == values.dtype.newbyteorder("=")


@pytest.mark.parametrize("extreme_value", [np.inf, np.nan, 1e200])
@pytest.mark.parametrize("shape", [(4,), (4, 3)])
def test_values_with_non_finite_magnitude_round_trip(tmp_path, extreme_value, shape):
    values = np.ones(shape)
    values[1] = extreme_value
    write_mesh(
        create_square(point_fields={"some": values, "all": np.full(shape, extreme_value)}), tmp_path / "a.vtu"
    )
    np.testing.assert_array_equal(read_mesh(tmp_path / "a.vtu").point_fields["some"], values)


def test_meshio_reads_what_is_written(tmp_path):
    fields = {"p": np.arange(4, dtype=np.float32), "u": np.arange(12.0).reshape(4, 3)}
    write_mesh(create_square(point_fields=fields), tmp_path / "a.vtu")
    np.testing.assert_equal(meshio.read(tmp_path / "a.vtu").point_data, fields)


def test_polyhedra_keep_their_faces(tmp_path):
    faces = [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]]
    grid = meshio.Mesh(np.vstack([np.zeros(3), np.eye(3)]), [("polyhedron4", [faces])])
    write_mesh(convert_to_mesh(grid), tmp_path / "a.vtu")
    assert pv.read(tmp_path / "a.vtu").volume == pytest.approx(1 / 6)
    assert read_mesh(tmp_path / "a.vtu").cells.face_points.reshape(4, 3).tolist() == faces


def test_a_point_cloud_gets_vertex_cells(tmp_path):
    write_mesh(create_square(cells=create_empty_cells()), tmp_path / "a.vtu")
    assert pv.read(tmp_path / "a.vtu").celltypes.tolist() == [1] * 4


def test_a_series_round_trips_with_its_times(tmp_path):
    steps = [create_square(time=time, point_fields={"t": np.full(4, time)}) for time in (0.0, 0.1, 1 / 3)]
    write_series(steps, tmp_path / "r & d.pvd")
    assert pv.get_reader(tmp_path / "r & d.pvd").time_values == [0, 0.1, 1 / 3]
    assert [step.point_fields["t"][0] for step in read_series(tmp_path / "r & d.pvd")] == [0, 0.1, 1 / 3]


def test_component_names_round_trip(tmp_path):
    names = {"a<b": tuple(NAMES[:6]), "u": ("X", "Y"), "phases": ("oil", "gas")}
    fields = {name: np.ones((4, len(labels))) for name, labels in names.items()}
    mesh = create_square(point_fields=fields, component_names=names)
    write_mesh(mesh, tmp_path / "a.vtu")
    expected = names | {"u": ("X", "Y", "Z"), "phases": ("oil", "gas", "padding")}
    assert read_mesh(tmp_path / "a.vtu").component_names == expected
    assert convert_to_mesh(convert_to_pyvista(mesh)).component_names == expected
