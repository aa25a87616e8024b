"""COMSOL's data export in spreadsheet format."""

import pytest

from gnocli.data.case_parameters import read_case_parameters
from gnocli.data.dataset import load_dataset
from gnocli.errors import InputError
from gnocli.meshes.io.array_files import ArrayLayout
from gnocli.meshes.io.discovery import find_cases
from gnocli.meshes.io.read import read_mesh, read_series
from gnocli.meshes.io.sweeps import list_sweep_cases, read_sweep_parameters
from gnocli.recipe.schema import DataSettings
from gnocli.scaffold.published import read_declared_roles


def write_export(path, names, rows=None, node_count=2):
    """Write two rows; by default, a cell holds its column's index, plus 10 in the second row."""
    rows = rows or [[index + offset for index in range(len(names))] for offset in (0, 10)]
    metadata = {
        "Model": "a.mph",
        "Dimension": 2,
        "Nodes": node_count,
        "Description": '"a, b"',
        "Length unit": "mm",
    }
    is_csv = path.suffix == ".csv"
    lines = [f"% {key},{value}" if is_csv else f"% {key + ':':20}{value}" for key, value in metadata.items()]
    for row in [f"% {names[0]}", *names[1:]], *rows:
        lines.append(",".join(map(str, row)) if is_csv else " ".join(f"{cell!s:24}" for cell in row))
    path.write_text("\n".join(lines) + "\n", "utf-8")
    return path


def get_first_values(mesh):
    return {name: values[0] for name, values in mesh.point_fields.items()}


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
@pytest.mark.parametrize("axes", [["x", "y"], ["R", "Z"], ["cpl1x", "cpl1y"]])
def test_names_keep_their_spaces_commas_and_units(tmp_path, name, axes):
    names = ["x (mm)", "ht.kxx (W/(m*K))", "atan2(y,x) (rad)", "dom"]
    mesh = read_mesh(write_export(tmp_path / name, [*axes, *names]))
    assert mesh.points.tolist() == [[0, 1, 0], [10, 11, 0]]
    assert get_first_values(mesh) == dict(zip(names, range(2, 6), strict=True))
    assert mesh.units == {"the coordinates": "mm"}


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
@pytest.mark.parametrize("label", ["t={t}, k={k}", "{t}{k}: Time={t} s, k={k} W/(m*K)"])
def test_a_sweep_has_a_case_for_each_parameter_value_with_its_times(tmp_path, name, label):
    names = [
        f"{field} @ {label.format(t=t, k=k)}" for k in (3, 5) for t in (0, 1) for field in ("T (K)", "u")
    ]
    path = write_export(tmp_path / name, ["x", "y", *names])
    case_paths = list_sweep_cases(path)
    assert [case_path.stem for case_path in case_paths] == ["a@1", "a@2"]
    assert list(map(read_sweep_parameters, case_paths)) == [{"k": 3}, {"k": 5}]
    series = [(mesh.time, get_first_values(mesh)) for mesh in read_series(case_paths[1])]
    assert series == [(0, {"T (K)": 6, "u": 7}), (1, {"T (K)": 8, "u": 9})]
    assert list(read_mesh(path).point_fields) == names
    with pytest.raises(InputError, match="holds 2 cases"):
        read_mesh(path.with_stem("a@3"))


def test_a_sweep_trains_without_a_table_and_its_parameters_are_inputs(tmp_path):
    rows = [[index % 4, index // 4, *(index * k for k in (2, 3, 5))] for index in range(16)]
    path = write_export(tmp_path / "a.txt", ["x", "y", "T @ k=2", "T @ k=3", "T @ k=5"], rows)
    cases = load_dataset(DataSettings(cases=[str(path)], inputs=["k"], outputs=["T"])).cases
    assert [(case.name, case.parameters["k"], case.case.mesh.point_fields["T"][1]) for case in cases] == [
        ("a@1", 2, 2),
        ("a@2", 3, 3),
        ("a@3", 5, 5),
    ]
    assert read_declared_roles(cases[0].path) == {"k": True}


def test_the_last_step_of_a_csv_file_also_has_the_full_column_names(tmp_path):
    mesh = read_mesh(write_export(tmp_path / "a.csv", ["x", "y", "T @ t=0", "T @ t=0.5"]))
    assert (mesh.time, get_first_values(mesh)) == (0.5, {"T": 3, "T @ t=0": 2, "T @ t=0.5": 3})


def test_equal_eigenvalues_are_separate_complex_modes(tmp_path):
    names = ["x", "y", "p @ lambda=5+0.1i", "p @ lambda=5+0.1i"]
    path = write_export(tmp_path / "a.txt", names, [[0, 0, 1, "2-3i"], [1, 1, "NaN", 4]])
    assert get_first_values(read_mesh(path, mode=2)) == {"p_real": 2, "p_imag": -3}


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["x", "y", "T"], {"node_count": 3}, "2 rows for 3 nodes"),
        (["x", "y", "a + b"], {}, "names do not match"),
        (["x", "y", "T @ t=1", "T @ t=1"], {}, "same time"),
        (["Grid"], {}, "Spreadsheet"),
    ],
)
def test_invalid_exports_are_refused(tmp_path, names, options, message):
    with pytest.raises(InputError, match=f"a.txt.*{message}"):
        read_mesh(write_export(tmp_path / "a.txt", names, **options))


def test_discovery_splits_a_sweep_unless_a_table_has_a_row_for_the_file(tmp_path):
    path = write_export(tmp_path / "a.csv", ["x", "y", "u @ k=3", "u @ k=5"])
    cases = find_cases([tmp_path])
    assert cases == find_cases([path]) == find_cases(cases) == list_sweep_cases(path)
    assert read_case_parameters(cases, ArrayLayout()) == [{"k": 3}, {"k": 5}]
    assert find_cases([path], lambda name, _: 0 if name == "a" else None) == [path]
