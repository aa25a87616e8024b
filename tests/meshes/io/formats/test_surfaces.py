"""STL and PLY files."""

import pytest
import pyvista as pv

from gnocli.errors import InputError
from gnocli.meshes.io.read import read_mesh


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("name", ["a.stl", "a.ply"])
def test_a_truncated_surface_is_refused(tmp_path, name, binary):
    sphere = pv.Sphere(theta_resolution=6, phi_resolution=6)
    sphere.save(tmp_path / name, binary=binary)
    mesh = read_mesh(tmp_path / name)
    assert len(mesh.cells) == sphere.n_cells
    assert len(mesh.points) == (3 * sphere.n_cells if name == "a.stl" else sphere.n_points)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[:-40])
    with pytest.raises(InputError, match="ends early"):
        read_mesh(tmp_path / name)


def test_the_solids_of_an_stl_file_are_groups(tmp_path):
    facet = "facet normal 0 0 1\nouter loop\nvertex 0 0 0\nvertex 1 0 0\nvertex 0 {} 0\nendloop\nendfacet"
    solids = [f"solid {name}\n{facet.format(y)}\nendsolid {name}\n" for name, y in (("top", 1), ("low", -1))]
    (tmp_path / "a.stl").write_text("".join(solids))
    groups = read_mesh(tmp_path / "a.stl").groups
    assert {name: rows.tolist() for name, rows in groups.items()} == {"top": [0, 1, 2], "low": [3, 4, 5]}
    (tmp_path / "a.stl").write_text(solids[0])
    assert list(read_mesh(tmp_path / "a.stl").groups) == ["top"]


def test_concatenated_binary_solids_are_groups(tmp_path):
    pv.Triangle().save(tmp_path / "a.stl", binary=True)
    assert not read_mesh(tmp_path / "a.stl").groups
    body = (tmp_path / "a.stl").read_bytes()[80:]
    (tmp_path / "a.stl").write_bytes(b"".join(name.ljust(80, b"\0") + body for name in (b"top", b"low")))
    groups = read_mesh(tmp_path / "a.stl").groups
    assert {name: rows.tolist() for name, rows in groups.items()} == {"top": [0, 1, 2], "low": [3, 4, 5]}
    (tmp_path / "a.stl").write_bytes((tmp_path / "a.stl").read_bytes()[:-10])
    with pytest.raises(InputError, match="ends early"):
        read_mesh(tmp_path / "a.stl")
