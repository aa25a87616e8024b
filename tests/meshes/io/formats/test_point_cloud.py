import numpy as np
import openpyxl
import pytest

from gnocli.errors import InputError
from gnocli.meshes.io.discovery import find_cases
from gnocli.meshes.io.read import read_mesh


@pytest.mark.parametrize(
    "text",
    [
        "x,y,p\n0,1.5,2\n3,4,5.25\n",
        "\ufeffProbe results\r\n\r\n X (m) ;Y (m);p\r\n0;1,5;2\r\n\r\n3;4;5,25\r\n",
        "p\tx-coordinate\ty-coordinate\tz-coordinate\n2\t0\t1.5\t0\n5.25\t3\t4\t0",
        '"p","Points:0","Points:1","Points:2"\n2,0,1.5,0\n5.25,3,4,0\n',
        ",Position[X] (m),Position[Y] (m),p\n0,0,1.5,2\n1,3,4,5.25\n",
    ],
)
def test_common_header_and_separator_styles_are_read(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    mesh = read_mesh(*find_cases([tmp_path]))
    assert mesh.points.tolist() == [[0, 1.5, 0], [3, 4, 0]] and not len(mesh.cells)
    assert {name: values.tolist() for name, values in mesh.point_fields.items()} == {"p": [2, 5.25]}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_clouds_in_excel_encodings_are_found_and_read(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("x [µm]\ty [µm]\tT [°C]\n0\t1\t20,5\n", encoding)
    assert read_mesh(*find_cases([tmp_path])).point_fields["T [°C]"].tolist() == [20.5]


def test_complex_columns_become_real_and_imaginary_fields(tmp_path):
    (tmp_path / "a.csv").write_text("% x,y,p,tag\n0,0,1.5E-3-0.25i,1_2\n1,0,2,1_3\n0,1,(-3+4j),1_4\n")
    fields = {name: values.tolist() for name, values in read_mesh(tmp_path / "a.csv").point_fields.items()}
    assert fields == {"p_real": [1.5e-3, 2, -3], "p_imag": [-0.25, 0, 4], "tag": ["1_2", "1_3", "1_4"]}


def test_vector_components_are_combined_and_text_is_kept(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,U:0,U:1,mode_0,mode_1,kind\n0,0,1,2,3,4,wall\n")
    fields = {name: values.tolist() for name, values in read_mesh(tmp_path / "a.csv").point_fields.items()}
    assert fields == {"U": [[1, 2]], "mode_0": [3], "mode_1": [4], "kind": ["wall"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "one column each for x, y.*a, b"),
        ("x,y,X (mm)\n1,2,3\n", "one column each"),
        ("x,y,p,p\n1,2,3,4\n", 'two columns are called "p"'),
        ("x,y,p\n1,2,3\n1,2,3\n4,,6\n", 'line 4: the column "y"'),
        ("x,y,p\n1,2,3\n4,5,#N/A\n", 'line 3: the column "p" holds "#N/A"'),
        ("x,y,p,p_real\n1,2,3+1i,4\n", 'complex column "p"'),
        ("x;y;p\n1;2;1,500\n", "may mean 1.5 or 1500"),
        ("x,y\n", "no points"),
    ],
)
def test_invalid_content_is_named_in_the_error(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_mesh(tmp_path / "a.csv")


SOLVER_EXPORTS = {
    "fluent.csv": "nodenumber,    x-coordinate,    y-coordinate,   p,    x-coordinate\n"
    "         1, 0.000000000E+00, 1.500000000E+00, 2.000000000E+00, 0.000000000E+00\n"
    "         2, 3.000000000E+00, 4.000000000E+00, 5.250000000E+00, 3.000000000E+00\n",
    "fluent.dat": "cellnumber  x-coordinate  y-coordinate  p\n  1  0.0  1.5E+00  2\n  2  3.0  4  5.25\n",
    "fluent.prof": "((inlet point 2)\n(x\n0\n3\n)\n(y\n1.5 4)\n(p\n2\n5.25\n)\n)\n",
    "star.csv": '"p","Position[X] (m)","Position[Y] (m)","X (m)","Y (m)"\n2,0.1,1,0,1.5\n5.25,3,4,3,4\n',
    "mechanical.txt": "Node Number\tX Location (m)\tY Location (m)\tZ Location (m)\tp\t\r\n"
    "1\t0,\t1,5\t0,\t2,\t\r\n2\t3,\t4,\t0,\t5,25e+000\t\r\n",
    "cfd_post.csv": "\n[Name]\nPlane\n\n[Data]\nX [ m ], Y [ m ], p, X [ m ]\n0, 1.5, 2, 0\n3, 4, 5.25, 3\n",
    "abaqus.csv": 'ODB Name,Step,Frame,  Node Label,X,Y,Z,   p\na.odb,Step-1,"Increment 1",1,0.,1.5,0.,2.\n'
    'a.odb,Step-1,"Increment 1",2,3.,4.,0.,5.25\n',
    "numpy.txt": "# x y p\n0 1.5 2\n# 7 7 7\n3 4 5.25\n",
    "units.txt": "Probes\nx [mm]  y [mm]  p\n0  1,5  2\n3  4  5,25\n",
    "axisymmetric.csv": "r,z,p\n0,1.5,2\n3,4,5.25\n",
    "total.csv": "x,y,p\nm,m,Pa\n0,1.5,2\n3,4,5.25\nTotal,5.5,7.25\n",
}


@pytest.mark.parametrize("name", SOLVER_EXPORTS)
def test_solver_exports_are_found_and_read(tmp_path, name):
    (tmp_path / name).write_bytes(SOLVER_EXPORTS[name].encode())
    (tmp_path / "notes.txt").write_text("The columns x y and z are in metres.\n")
    (tmp_path / "log.txt").touch()
    mesh = read_mesh(*find_cases([tmp_path]))
    assert mesh.points.tolist() == [[0, 1.5, 0], [3, 4, 0]]
    assert mesh.point_fields["p"].tolist() == [2, 5.25]


def test_decimal_commas_in_one_column_make_the_points_of_another_thousands_separators(tmp_path):
    (tmp_path / "a.txt").write_text("x\ty\tp\n0,5\t1\t1.500\n")
    assert read_mesh(tmp_path / "a.txt").point_fields["p"].tolist() == [1500]


def test_a_workbook_is_a_point_cloud_unless_it_names_cases(tmp_path):
    for name, header in ("a", ["x", "y", "p"]), ("cases", ["x", "y", "case"]):
        book = openpyxl.Workbook()
        book.active.append(header)
        book.active.append([0, 1.5, 2])
        book.save(tmp_path / f"{name}.xlsx")
    assert read_mesh(*find_cases([tmp_path])).points.tolist() == [[0, 1.5, 0]]


def test_locators_are_blocks_with_their_faces(tmp_path):
    data = (
        "[Data]\nNode Number, X [ m ], Y [ m ], p [ Pa ]\n0, 0, 0, null\n1, 1, 0, 2\n2, 1, 1, 3\n3, 0, 1, 4\n"
    )
    text = f"[Name]\nwall\n{data}\n[Faces]\n0, 1, 2, 3\n\n[Name]\ninlet\n{data}\n[Faces]\n0, 1, 2\n0, 2, 3\n"
    (tmp_path / "a.csv").write_text(text)
    mesh = read_mesh(tmp_path / "a.csv")
    assert mesh.cells.types.tolist() == [9, 5, 5] and mesh.cells.connectivity[-3:].tolist() == [4, 6, 7]
    assert mesh.groups["inlet"].tolist() == [4, 5, 6, 7]
    np.testing.assert_array_equal(mesh.point_fields["p [ Pa ]"][:2], [np.nan, 2])


def test_long_files_give_the_same_numbers_with_either_decimal_mark(tmp_path):
    values = np.random.default_rng(0).normal(size=(2000, 3))
    text = "x\ty\tT (°C)\n" + "".join("\t".join(map(repr, row)) + "\n" for row in values.tolist())
    for mark in ".,":
        (tmp_path / "a.txt").write_text(text.replace(".", mark), "cp1252")
        assert read_mesh(tmp_path / "a.txt").point_fields["T (°C)"].tolist() == values[:, 2].tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x y p q\n0 0 1 2\n1 0 1 2\n1 1 2\n", "line 4: has 3 cells"),
        ("r,theta,z,p\n0,0,1,2\n", "one column each"),
        ("x (m),y (mm),p\n0,0,1\n", "in m and in mm"),
        ("Node Number\tTotal Deformation (m)\n1\t2\n", "Include Node Location"),
        ("ODB Name,Frame,X,Y\na,Increment 1,0,0\na,Increment 2,0,0\n", '"Frame" has several values'),
        ("((inlet point 2)\n(x 0 3)\n(y 1 2)\n(p 1", "2 values of each field"),
        ("[Name]\na\n[Data]\nx, y, p\n0, 0, 1\n1, a, 2\n", 'line 6: the column "y"'),
    ],
)
def test_invalid_solver_exports_are_refused(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=f"a.txt.*{message}"):
        read_mesh(tmp_path / "a.txt")
