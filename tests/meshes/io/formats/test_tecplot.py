"""Tecplot, ASCII and binary."""

import struct

import numpy as np
import pytest

from gnocli.errors import InputError
from gnocli.meshes.geometry.features import compute_geometry
from gnocli.meshes.io.read import read_mesh, read_series

VARIABLES = 'TITLE = "a ZONE"\n# comment\nVARIABLES = "X [m]"\n"CoordinateY", "p"\n'
QUAD = "ZONE N=4, E=1, DATAPACKING=BLOCK, ZONETYPE=FEQUADRILATERAL"
SQUARE = "0 1 1 0\n0 0 1 1\n"
SHARED = "VARSHARELIST=([1-2]=1), CONNECTIVITYSHAREZONE=1"


def write_tecplot(directory, text):
    (directory / "a.dat").write_text(text)
    return directory / "a.dat"


def test_all_zones_are_read_and_a_passive_variable_is_nan(tmp_path):
    text = f'{VARIABLES}{QUAD}, T="left"\n AUXDATA N="9"\n\n{SQUARE}4*1.0000000001D0\n1 2 3 4\n'
    text += 'ZONE T="right", I=2, J=2, F=POINT, PASSIVEVARLIST=[3]\n1,0\n2,0\n1,1\n2,1\n'
    text += 'ZONE T="wall", N=2, E=1, F=FEPOINT, ET=LINESEG\n0 0 7\n0 1 7\n1 2\nTEXT X=1, Y=2, T="note"\n'
    path = write_tecplot(tmp_path, text)
    mesh = read_mesh(path)
    assert mesh.cells.connectivity.tolist() == [0, 1, 2, 3, 4, 5, 7, 6]
    np.testing.assert_array_equal(mesh.point_fields["p"], [1.0000000001] * 4 + [np.nan] * 4)
    assert list(mesh.groups) == ["left", "right", "wall"]
    assert read_mesh(path, block="wall").point_fields["p"].tolist() == [7, 7]


@pytest.mark.parametrize("shape", [(3, 4, 2), (3, 1, 4), (1, 2, 3), (4, 1, 1)])
def test_cell_centered_values_of_an_ordered_zone_lie_on_their_cells(tmp_path, shape):
    coordinates = np.indices(shape).reshape(3, -1, order="F")
    centers = np.indices(np.maximum(np.array(shape) - 1, 1)).reshape(3, -1, order="F")
    values = [1, 10, 100] @ (centers + 0.5 * (np.array(shape) > 1)[:, None])
    header = "VARIABLES=x y z p\nZONE I={} J={} K={} VARLOCATION=([4]=CELLCENTERED)\n".format(*shape)
    mesh = read_mesh(write_tecplot(tmp_path, header + " ".join(map(str, [*coordinates.ravel(), *values]))))
    cell_centers = mesh.points[mesh.cells.connectivity.reshape(len(values), -1)].mean(axis=1)
    np.testing.assert_allclose(mesh.cell_fields["p"], cell_centers @ [1, 10, 100])


@pytest.mark.parametrize("data", ["0 0 5\n1 0 6\n0 1 7\n1 1 8\n", "0 1 0 1\n0 0 1 1\n5 6 7 8\n"])
def test_the_lines_show_an_unstated_packing(tmp_path, data):
    mesh = read_mesh(write_tecplot(tmp_path, f"{VARIABLES}ZONE I=2, J=2\n{data}"))
    assert mesh.point_fields["p"].tolist() == [5, 6, 7, 8]


def test_solution_times_are_steps_and_a_static_zone_is_in_each(tmp_path):
    text = f"{VARIABLES}{QUAD}, STRANDID=1, SOLUTIONTIME=0.5\n{SQUARE}4*1\n1 2 3 4\n"
    text += f"{QUAD}, STRANDID=1, SOLUTIONTIME=2, {SHARED}\n4*2\n"
    text += f"{QUAD}, STRANDID=0, SOLUTIONTIME=0\n5 6 6 5\n0 0 1 1\n4*9\n1 2 3 4\n"
    series = read_series(write_tecplot(tmp_path, text))
    assert [(mesh.time, *mesh.point_fields["p"][::4]) for mesh in series] == [(0.5, 1, 9), (2, 2, 9)]


def test_solutions_on_one_mesh_without_times_are_modes(tmp_path):
    path = write_tecplot(tmp_path, f"{VARIABLES}{QUAD}\n{SQUARE}4*1\n1 2 3 4\n{QUAD}, {SHARED}\n4*2\n")
    assert read_mesh(path, mode=2).point_fields["p"].tolist() == [2] * 4
    with pytest.raises(InputError, match="data.mode"):
        read_mesh(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{VARIABLES}ZONE N=4, E=1, ZONETYPE=FEMIXED\n", "FEMIXED"),
        (f"FILETYPE=SOLUTION\n{VARIABLES}", "solution file"),
        (f"VARIABLES=x theta r\n{QUAD}\n{SQUARE}4*1\n1 2 3 4\n", "too few coordinates"),
        (VARIABLES + f"{QUAD}, SOLUTIONTIME=1\n{SQUARE}4*1\n1 2 3 4\n" * 2, "same mesh and time"),
        ("#!TDV102", "version 102.*Write Data"),
        ("#!SZPLT 105", "Write Data"),
        (f'VARIABLES="x (m)" "y (mm)" p\n{QUAD}\n{SQUARE}4*1\n1 2 3 4\n', "in m and in mm"),
    ],
)
def test_unsupported_features_are_refused_by_name(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"a.dat.*{cause}") as error:
        read_mesh(write_tecplot(tmp_path, text))
    assert "damaged" not in str(error.value)


@pytest.mark.parametrize("connectivity", ["1 2 3", "1 2 3 4 1"])
def test_a_wrong_count_of_numbers_is_refused(tmp_path, connectivity):
    with pytest.raises(InputError, match="instead of 16"):
        read_mesh(write_tecplot(tmp_path, f"{VARIABLES}{QUAD}\n{SQUARE}4*1\n{connectivity}\n"))


@pytest.mark.parametrize(
    "header",
    [
        'TITLE="a" VARIABLES="X" "Y" "p" ZONE I=2 J=2 F=POINT',
        "variables = x/c, y/c, p\nzone i=2, j=2",
        "VARIABLES = X R p\nZONE I=2, J=2, F=POINT",
        "VARIABLES = r z p\nZONE I=2, J=2, F=POINT",
        'VARIABLES = "x"\n"y"\n"p"',
    ],
)
def test_header_styles_and_fortran_exponents_are_read(tmp_path, header):
    mesh = read_mesh(write_tecplot(tmp_path, f"{header}\n0 0 0.5-100\n2 0 6\n0 1 7\n2 1 8\n"))
    assert mesh.points[-1].tolist() == [2, 1, 0]
    assert mesh.point_fields["p"].tolist() == [0.5e-100, 6, 7, 8]


def pack_integers(*values, byte_order="<"):
    return np.array(values, f"{byte_order}i4").tobytes()


def write_binary(directory, variables, zones, byte_order="<"):
    """Write version 112. A zone is (type, sizes, values, cell integers, time); None is a shared array.

    Variables named in upper case are cell-centred.
    """

    def pack_words(*values):
        return pack_integers(*values, byte_order=byte_order)

    marker = struct.pack(f"{byte_order}f", 299)
    header = b"#!TDV112" + pack_words(
        1, 0, 0, len(variables), *(code for name in variables for code in (ord(name), 0))
    )
    data = b""
    for zone_type, sizes, arrays, cell_integers, time in zones:
        header += marker + pack_words(0, -1, -2) + struct.pack(f"{byte_order}d", time)
        header += pack_words(
            -1, zone_type, 1, *map(str.isupper, variables), 0, 0, *sizes, *[0] * (4 if zone_type else 1)
        )
        stored = [values for values in arrays if values is not None]
        data += marker + pack_words(
            *[2] * len(variables), 0, 1, *(0 if values is None else -1 for values in arrays)
        )
        data += pack_words(0 if cell_integers is None else -1) + bytes(16 * len(stored))
        data += np.concatenate(stored).astype(f"{byte_order}f8").tobytes() + pack_words(*cell_integers or ())
    (directory / "a.plt").write_bytes(header + struct.pack(f"{byte_order}f", 357) + data)
    return directory / "a.plt"


@pytest.mark.parametrize(
    ("shape", "stored_values"),
    [
        ((3, 3, 1), [1, 2, 0, 3, 4, 0]),
        ((3, 1, 3), [1, 2, 0, 3, 4, 0]),
        ((3, 2, 3), [1, 2, 0, 0, 0, 0, 3, 4, 0, 0, 0, 0]),
        ((5, 1, 1), [1, 2, 3, 4]),
    ],
)
def test_ghost_values_of_a_binary_ordered_zone_are_dropped(tmp_path, shape, stored_values):
    x, y, z = np.indices(shape).reshape(3, -1, order="F")
    mesh = read_mesh(write_binary(tmp_path, "Pxyz", [(0, shape, [stored_values, x, y, z], [], 0)]))
    assert mesh.cell_fields["P"].tolist() == [1, 2, 3, 4]
    assert mesh.points.T.tolist() == [x.tolist(), y.tolist(), z.tolist()]


@pytest.mark.parametrize("byte_order", "<>")
def test_binary_steps_share_their_mesh_and_every_truncation_is_refused(tmp_path, byte_order):
    zones = [
        (2, (3, 1), [[0, 1, 0], [0, 0, 1], [1, 2, 3]], [0, 1, 2], 0.5),
        (2, (3, 1), [None, None, [4, 5, 6]], None, 2),
    ]
    path = write_binary(tmp_path, "xyp", zones, byte_order)
    series = read_series(path)
    assert [(mesh.time, *mesh.point_fields["p"]) for mesh in series] == [(0.5, 1, 2, 3), (2, 4, 5, 6)]
    assert series[1].cells.connectivity.tolist() == [0, 1, 2] and series[1].points[2].tolist() == [0, 1, 0]
    data = path.read_bytes()
    for size in range(0, len(data), 7):
        path.write_bytes(data[:size])
        with pytest.raises(InputError, match="a.plt"):
            read_mesh(path)


# A unit square and a triangle on its right; two tetrahedra on either side of the face 0 1 2
FACE_MAPS = {
    "POLYGON": (
        [[0, 1, 1, 0, 2], [0, 0, 1, 1, 0], [0] * 5],
        [[2, 3], [1, 0], [1, 2], [3, 0], [4, 2], [1, 4]],
        [0, -1, 0, 0, 1, 1] + [-1, 0, 1, -1, -1, -1],
        [1, 0.5],
    ),
    "POLYHEDRON": (
        [[0, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 6, -3]],
        [[0, 1, 2], [0, 1, 3], [1, 2, 3], [2, 0, 3], [0, 1, 4], [1, 2, 4], [2, 0, 4]],
        [1, 0, 0, 0, -1, -1, -1] + [0, -1, -1, -1, 1, 1, 1],
        [1, 0.5],
    ),
}


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("zone_type", FACE_MAPS)
def test_face_maps_give_cells_of_the_right_measure(tmp_path, zone_type, is_binary):
    coordinates, faces, neighbors, measures = FACE_MAPS[zone_type]
    nodes = np.ravel(faces).tolist()
    is_solid = zone_type == "POLYHEDRON"
    if is_binary:
        integers = [*range(0, len(nodes) + 1, 3)] * is_solid + nodes + neighbors
        zone = (6 + is_solid, (5, len(faces), len(nodes), 0, 0, 2), [*coordinates, [7, 8]], integers, 0)
        path = write_binary(tmp_path, "xyzP", [zone])
    else:
        numbers = [*np.ravel(coordinates), 7, 8, *[3] * len(faces) * is_solid, *np.add(nodes + neighbors, 1)]
        header = (
            f"Nodes=5, Faces={len(faces)}, Elements=2, ZONETYPE=FE{zone_type} TotalNumFaceNodes={len(nodes)}"
        )
        text = f"VARIABLES=x y z P\nZONE {header} VARLOCATION=(4=CELLCENTERED)\n{' '.join(map(str, numbers))}"
        path = write_tecplot(tmp_path, text)
    mesh = read_mesh(path)
    assert mesh.cell_fields["P"].tolist() == [7, 8]
    np.testing.assert_allclose(compute_geometry(mesh, "cells").weights, measures)


def test_polygon_edges_that_form_no_loop_are_refused(tmp_path):
    text = "VARIABLES=x y\nZONE N=3 E=1 FACES=3 ZONETYPE=FEPOLYGON\n0 1 0 0 0 1\n1 2 2 3 1 3\n3*1 3*0\n"
    with pytest.raises(InputError, match="a.dat.*oriented loop"):
        read_mesh(write_tecplot(tmp_path, text))
