import numpy as np
import pytest
import pyvista

from gnocli.bench.trials import run_gaussian_process_trial
from gnocli.data.dataset import load_dataset
from gnocli.errors import InputError
from gnocli.recipe.load import load_recipe

pytest.importorskip("sklearn", reason="needs the extra `bench`")

CASE_COUNT = 12


def create_square(count):
    return pyvista.Plane(i_resolution=count, j_resolution=count).triangulate()


def create_annulus(count):
    return pyvista.Disc(inner=0.2, outer=0.5, r_res=count // 2, c_res=4 * count).triangulate()


def create_circle(count):
    return pyvista.Polygon(radius=0.5, n_sides=4 * count).extract_feature_edges()


def create_cube(count):
    return pyvista.ImageData(dimensions=(count // 3, 3, 3), spacing=(0.1,) * 3)


def run_trial(directory, create_mesh, use_shape, is_remeshed=True):
    """The shape is stretched by `length`. The table has `load` and, unless `use_shape`, `length` too."""
    generator = np.random.default_rng(0)
    rows = ["case,length,load"]
    for index in range(CASE_COUNT + 2):
        is_test = index >= CASE_COUNT
        length, load = generator.uniform(1.3, 1.7, 2) if is_test else generator.uniform(1, 2, 2)
        mesh = create_mesh(12 + is_remeshed * (index % 5)).cast_to_unstructured_grid()
        mesh.clear_data()
        x, y, _ = np.array(mesh.points).T
        mesh["u"] = load * x + length**2 * y
        mesh.points[:, 0] *= length
        name = f"{'test' if is_test else 'train'}_{index}"
        mesh.save(directory / f"{name}.vtu")
        rows.append(f"{name},{length},{load}")
    (directory / "cases.csv").write_text("\n".join(rows))
    inputs = "load" if use_shape else "load, length"
    (directory / "recipe.yaml").write_text(
        f"data: "
        f"{{cases: train_*.vtu, test: test_*.vtu, table: cases.csv, inputs: [{inputs}], outputs: [u]}}\n"
        "training: {minutes: 1}"
    )
    recipe = load_recipe(directory / "recipe.yaml")
    return run_gaussian_process_trial(recipe, load_dataset(recipe.data), use_shape).errors["u"]["centred_l2"]


@pytest.mark.parametrize("use_shape", [False, True])
def test_shared_connectivity_is_regressed_accurately(tmp_path, use_shape):
    assert run_trial(tmp_path, create_square, use_shape, is_remeshed=False) < 2e-3


@pytest.mark.parametrize("create_mesh", [create_square, create_annulus, create_circle])
def test_mmgp_morphs_different_meshes(tmp_path, create_mesh):
    assert run_trial(tmp_path, create_mesh, True) < 0.02


@pytest.mark.parametrize(
    ("create_mesh", "reason"),
    [
        (create_cube, "only meshes in a plane"),
        (lambda count: (create_square if count % 2 else create_annulus)(count), "boundary loops"),
    ],
)
def test_meshes_without_a_morphing_are_refused(tmp_path, create_mesh, reason):
    with pytest.raises(InputError, match=reason):
        run_trial(tmp_path, create_mesh, True)
