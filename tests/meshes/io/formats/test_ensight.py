"""EnSight Gold files."""

import numpy as np
import pytest

from gnocli.errors import InputError
from gnocli.meshes.io.read import read_mesh
from tests.meshes.io.builders import get_component_values


def test_ensight_variables_are_read_and_a_missing_file_is_refused(tmp_path):
    (tmp_path / "a.case").write_text(
        "FORMAT\ntype: ensight gold\nGEOMETRY\nmodel: a.geo\nVARIABLE\nscalar per node: p a.p\n"
    )
    numbers = "".join(f"{value:12.5e}\n" for value in (0, 1, 0, 0, 0, 1, 0, 0, 0))
    (tmp_path / "a.geo").write_text(
        f"a\nb\nnode id off\nelement id off\npart\n{1:10}\nfluid\ncoordinates\n{3:10}\n{numbers}"
        f"tria3\n{1:10}\n{1:10}{2:10}{3:10}\n"
    )
    (tmp_path / "a.p").write_text(f"p\npart\n{1:10}\ncoordinates\n{numbers[:39]}")
    assert read_mesh(tmp_path / "a.case").point_fields["p"].tolist() == [0, 1, 0]
    (tmp_path / "a.p").unlink()
    with pytest.raises(InputError, match="a.case"):
        read_mesh(tmp_path / "a.case")


def test_ensight_tensors_are_named_and_undefined_values_are_nan(tmp_path):
    def format_numbers(*values):
        return "".join(f"{value:12.5e}\n" for value in values)

    part = f"part\n{1:10}\n"
    variables = "tensor symm per element: s a.s\nscalar per node: p a.p"
    (tmp_path / "a.case").write_text(
        f"FORMAT\ntype: ensight gold\nGEOMETRY\nmodel: a.geo\nVARIABLE\n{variables}\n"
    )
    (tmp_path / "a.geo").write_text(
        f"a\nb\nnode id off\nelement id off\n{part}fluid\ncoordinates\n{3:10}\n"
        f"{format_numbers(0, 1, 0, 0, 0, 1, 0, 0, 0)}tria3\n{1:10}\n{1:10}{2:10}{3:10}\n"
    )
    (tmp_path / "a.s").write_text(f"s\n{part}tria3\n{format_numbers(11, 22, 33, 12, 13, 23)}")
    (tmp_path / "a.p").write_text(f"p\n{part}coordinates undef\n{format_numbers(-9, 1, -9, 3)}")
    mesh = read_mesh(tmp_path / "a.case")
    assert get_component_values(mesh, "s") == {"XX": 11, "YY": 22, "ZZ": 33, "XY": 12, "XZ": 13, "YZ": 23}
    np.testing.assert_array_equal(mesh.point_fields["p"], [1, np.nan, 3])


@pytest.mark.parametrize("numbering", ["numbers: 5 7", "start number: 5\nfilename increment: 2"])
@pytest.mark.parametrize(
    ("header", "expected"),
    [("", [1, 2, 3]), (" undef\n 2.00000e+00", [1, np.nan, 3]), (" partial\n3\n3\n2\n1", [3, 2, 1])],
)
def test_a_truncated_ascii_ensight_variable_is_refused(tmp_path, numbering, header, expected):
    (tmp_path / "a.case").write_text(
        "FORMAT\ntype: ensight gold\nGEOMETRY\nmodel: a.geo\nVARIABLE\nscalar per node: 1 p p.**\n"
        f"TIME\ntime set: 1\nnumber of steps: 2\nfilename {numbering}\ntime values: 0.1 0.3\n"
    )
    coordinates = "".join(f"{value:12.5e}\n" for value in np.eye(3).flat)
    (tmp_path / "a.geo").write_text(
        f"a\nb\nnode id off\nelement id off\npart\n1\nfluid\ncoordinates\n3\n{coordinates}tria3\n1\n1 2 3\n"
    )
    text = f"p\npart\n1\ncoordinates{header}\n" + "".join(f"{value:12.5e}\n" for value in (1, 2, 3))
    (tmp_path / "p.05").write_text(text)
    for removed_count in (3, 8, 13, 26, 39):
        (tmp_path / "p.07").write_text(text[:-removed_count])
        with pytest.raises(InputError, match="p.07 ends early"):
            read_mesh(tmp_path / "a.case")
    np.testing.assert_array_equal(read_mesh(tmp_path / "a.case", time=0.1).point_fields["p"], expected)
