"""XDMF files."""

import h5py
import meshio
import numpy as np
import pytest

from gnocli.errors import InputError
from gnocli.meshes.io.read import read_mesh, read_series
from gnocli.meshes.io.workers import map_files
from tests.meshes.io.builders import SQUARE, TRIANGLES, get_component_values


@pytest.mark.parametrize("storage", ["HDF", "XML"])
def test_a_series_with_a_separate_mesh_grid_is_read(tmp_path, monkeypatch, capfd, storage):
    (tmp_path / "a b").mkdir()
    monkeypatch.chdir(tmp_path / "a b")  # meshio puts the .h5 file in the working directory
    with meshio.xdmf.TimeSeriesWriter("a.xdmf", storage) as writer:
        writer.write_points_cells(SQUARE, [("triangle", TRIANGLES)])
        for time in (0.5, 1.5):
            writer.write_data(time, {"u": np.full(4, time)}, {"m": [np.array([1, 2])]})
    monkeypatch.chdir(tmp_path)
    mesh = read_mesh("a b/a.xdmf")
    np.testing.assert_array_equal(mesh.points[:, :2], SQUARE)
    assert (len(mesh.cells), mesh.cell_fields["m"].tolist()) == (2, [1, 2])
    capfd.readouterr()  # the XDMF library prints when it is called outside a worker process
    (steps,) = map_files(read_series, [tmp_path / "a b/a.xdmf"])
    assert [step.point_fields["u"][0] for step in steps] == [0.5, 1.5]
    assert capfd.readouterr() == ("", "")


def test_xdmf_undeclared_precision_is_read_from_hdf5(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["points"] = SQUARE
        file["cells"] = TRIANGLES
    (tmp_path / "a.xdmf").write_text(
        '<Xdmf Version="3.0"><Domain><Grid><Topology TopologyType="Triangle" NumberOfElements="2">'
        '<DataItem Dimensions="2 3" NumberType="UInt" Format="HDF">a.h5:/cells</DataItem></Topology>'
        '<Geometry GeometryType="XY"><DataItem Dimensions="4 2" Format="HDF">a.h5:/points</DataItem>'
        "</Geometry></Grid></Domain></Xdmf>"
    )
    np.testing.assert_array_equal(read_mesh(tmp_path / "a.xdmf").points[:, :2], SQUARE)
    (tmp_path / "a.h5").unlink()
    with pytest.raises(InputError, match="a.h5"):
        read_mesh(tmp_path / "a.xdmf")


def format_grid(values="1", size=1, attribute='Center="Cell"', time=None):
    return (
        "<Grid>"
        + ("" if time is None else f'<Time Value="{time}"/>')
        + '<Topology TopologyType="Triangle" NumberOfElements="1">'
        '<DataItem Dimensions="1 3" NumberType="Int" Format="XML">0 1 2</DataItem></Topology>'
        '<Geometry GeometryType="XY"><DataItem Dimensions="3 2">0 0 1 0 0 1</DataItem></Geometry>'
        f'<Attribute Name="f" {attribute}><DataItem Dimensions="{size}" Format="XML">{values}</DataItem>'
        "</Attribute></Grid>"
    )


def format_series(*grids):
    return f'<Grid GridType="Collection" CollectionType="Temporal">{"".join(grids)}</Grid>'


def write_xdmf(directory, content):
    path = directory / "a.xdmf"
    path.write_text(f'<Xdmf Version="3.0"><Domain>{content}</Domain></Xdmf>')
    return path


def test_xdmf_tensors_nan_and_untimed_steps(tmp_path):
    grid = format_grid("11 12 13 22 23 33", "1 6", 'Center="Cell" AttributeType="Tensor6"')
    components = get_component_values(read_mesh(write_xdmf(tmp_path, grid)), "f")
    assert [components[name] for name in ("YY", "XZ", "ZX", "ZY")] == [22, 13, 13, 23]
    mesh = read_mesh(write_xdmf(tmp_path, format_grid("-nan -Inf 3", 3, 'Center="Node"')))
    np.testing.assert_array_equal(mesh.point_fields["f"], [np.nan, -np.inf, 3])
    steps = read_series(write_xdmf(tmp_path, format_series(format_grid("1"), format_grid("2"))))
    assert [step.cell_fields["f"][0] for step in steps] == [1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{format_grid()}</Domain><Domain>{format_grid()}", "several domains"),
        (format_grid("1 2 3", 3, 'Center="Edge"'), 'Center="Edge"'),
        (format_grid("1") + format_grid("2"), "different values of f"),
        (format_series(format_grid(time=2), format_grid(time=2)), "the time 2"),
    ],
)
def test_an_unsupported_xdmf_feature_is_named_in_the_error(tmp_path, content, message):
    with pytest.raises(InputError, match=f"a.xdmf: is not supported, because .*{message}"):
        read_mesh(write_xdmf(tmp_path, content))


def test_a_short_xdmf_array_is_refused(tmp_path):
    with pytest.raises(InputError, match="fewer values"):
        read_mesh(write_xdmf(tmp_path, format_grid("1 2", 3, 'Center="Node"')))
