"""Fine-tuning, output weights, symmetries, sinh transforms and time series, on analytic solutions."""

import json

import meshio
import numpy as np
import pytest
import pyvista
import torch
import yaml
from scipy.spatial import KDTree

from gnocli import Surrogate
from gnocli.data import augmentation
from gnocli.data.dataset import load_dataset
from gnocli.data.scaling import StandardScaler, fit_sinh_transforms
from gnocli.data.shape_encoding import EncodedShape
from gnocli.data.shape_inputs import ShapeInputs
from gnocli.data.variables import map_output_to_nodes
from gnocli.errors import InputError
from gnocli.models import Network
from gnocli.models.output_transform import add_sinh_transform
from gnocli.recipe.load import load_recipe
from gnocli.training.loss import compute_relative_errors
from gnocli.training.setup import prepare_training

CPU = torch.device("cpu")
SMALL_MODEL = {"kind": "local-global", "width": 16, "layers": 1, "local_layers": 1}
MIRROR = "data.symmetries={mirror: x}"


def create_grid(dimension, nodes_per_axis):
    lines = [np.linspace(-1, 1, nodes_per_axis)] * dimension + [np.zeros(1)] * (3 - dimension)
    cells = pyvista.RectilinearGrid(*lines).cast_to_unstructured_grid()
    return np.array(cells.points, float), cells.cell_connectivity.reshape(cells.n_cells, -1)


def compute_solution(points, force, dimension):
    """Return fields of every tensor type, equivariant under orthogonal maps of `points` and `force`."""
    projection = points @ force
    outer = points[:, :, None] * force
    stress = (outer + outer.mT).reshape(-1, 9)
    fields = {"P": projection + 3, "U": points * projection[:, None] + force, "G": outer.reshape(-1, 9)}
    moment = np.cross(points, force)
    return fields | {"S": stress[:, [0, 4, 8, 1, 5, 2]], "W": moment if dimension == 3 else moment[:, 2]}


def write_cases(directory, dimension=2, case_count=6, isometry=None, seed=0, outputs=("P", "U"), shift=0.0):
    (directory / "train").mkdir(parents=True)
    rng = np.random.default_rng(seed)
    rows = ["case,Fx,Fy,Fz"]
    grid_points, cells = create_grid(dimension, 4)
    cells = cells[:, [0, 1, 3, 2, 4, 5, 7, 6][: cells.shape[1]]]
    is_active_axis = np.arange(3) < dimension
    isometry = np.eye(3) if isometry is None else isometry
    for case in range(case_count):
        points = (grid_points + is_active_axis * rng.uniform(-0.1, 0.1, grid_points.shape)) @ isometry.T
        force = isometry @ (is_active_axis * rng.uniform(0.5, 2, 3))
        blocks = [("quad" if dimension == 2 else "hexahedron", cells)]
        mesh = meshio.Mesh(
            points + shift * is_active_axis, blocks, compute_solution(points, force, dimension)
        )
        mesh.write(directory / f"train/c{case}.vtu")
        rows.append(",".join([f"c{case}", *map(str, force)]))
    (directory / "cases.csv").write_text("\n".join(rows))
    data = {"cases": "train", "table": "cases.csv", "inputs": ["Fx", "Fy", "Fz"], "outputs": list(outputs)}
    training = {"steps": 3, "validation": 0}
    (directory / "recipe.yaml").write_text(
        yaml.safe_dump({"data": data, "model": SMALL_MODEL, "training": training})
    )
    return directory / "recipe.yaml"


def prepare_setup(recipe, *overrides):
    return prepare_training(load_recipe(recipe, overrides), CPU)


def build_z_rotation(angle):
    return np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]])


SYMMETRIES = [
    (2, "mirror: y", np.diag([1.0, -1, 1])),
    (2, "rotate: z, fold: 3", build_z_rotation(2 * np.pi / 3)),
    (3, "mirror: [1, 0, -1]", np.eye(3)[::-1]),
    (3, "rotate: [1, 1, 1], fold: 3", np.eye(3)[[2, 0, 1]]),
]


def prepare_symmetric_setup(tmp_path, dimension, symmetry, isometry, override):
    """Return the setup of two cases, and the record of the first one solved again under `isometry`."""
    case_options = {"dimension": dimension, "case_count": 2, "outputs": "PUGSW", "shift": 5.0}
    setup = prepare_setup(
        write_cases(tmp_path / "a", **case_options),
        f"data.symmetries={{{symmetry}, through: [5, 5, {5 * (dimension == 3)}]}}",
        f"data.turns={{'fx, fy, fz': vector, w: pseudo-{'vector' if dimension == 3 else 'scalar'}}}",
        override,
    )
    solved_record = load_dataset(
        load_recipe(write_cases(tmp_path / "b", isometry=isometry, **case_options)).data
    ).cases[0]
    return setup, solved_record


@pytest.mark.parametrize("cache_bytes", [0, 10**9])
@pytest.mark.parametrize(("dimension", "symmetry", "isometry"), SYMMETRIES)
def test_an_augmented_case_equals_the_solution_of_the_transformed_case(
    tmp_path, monkeypatch, dimension, symmetry, isometry, cache_bytes
):
    monkeypatch.setattr(augmentation, "MAX_CACHED_BYTES", cache_bytes)
    setup, solved_record = prepare_symmetric_setup(
        tmp_path, dimension, symmetry, isometry, "graph.radius=1.1"
    )
    augmented_case = setup.sampler.cases[2]
    mesh_tensors = setup.encode_record(solved_record).mesh_tensors
    expected = setup.encoding.encode_solved_case(solved_record.case, mesh_tensors, solved_record.parameters)

    def stack_node_values(case):
        mesh = case.mesh_tensors
        graph = mesh.graph
        offsets = torch.zeros_like(mesh.points).index_add_(0, graph.receivers, graph.edge_features)
        columns = [mesh.points, mesh.geometry, offsets, case.inputs, case.targets]
        return torch.cat(columns, 1)[mesh.order.argsort()]

    assert len(setup.sampler.cases) == 2 * (3 if "fold" in symmetry else 2)
    torch.testing.assert_close(
        stack_node_values(augmented_case), stack_node_values(expected), atol=2e-4, rtol=1e-4
    )
    torch.testing.assert_close(augmented_case.loss_weights, expected.loss_weights)


@pytest.mark.parametrize(("dimension", "symmetry", "isometry"), SYMMETRIES)
def test_an_augmented_surface_sample_equals_the_solution_of_the_transformed_case(
    tmp_path, dimension, symmetry, isometry
):
    setup, solved_record = prepare_symmetric_setup(
        tmp_path, dimension, symmetry, isometry, "model.senders=surface"
    )
    encoding = setup.encoding
    case = solved_record.case
    positions = case.geometry.positions
    inputs = ShapeInputs(encoding, EncodedShape.from_case(case, encoding.shape), solved_record.parameters)
    expected_rows = inputs.append_inputs(inputs.shape.encode_nodes(positions, ""), positions)
    expected_values = np.hstack([map_output_to_nodes(case, variable, ()) for variable, _ in encoding.outputs])

    sample = setup.sampler.cases[2]
    mesh = sample.mesh_tensors
    is_query = mesh.weights == 0
    rows = torch.cat([mesh.points, mesh.geometry, sample.inputs], 1)[is_query].numpy()
    order = KDTree(rows[:, :dimension]).query(expected_rows[:, :dimension])[1]
    values = inputs.output_offsets + inputs.output_scales * sample.targets[is_query].numpy()
    np.testing.assert_allclose(rows[order], expected_rows, atol=2e-3)
    np.testing.assert_allclose(values[order], expected_values, atol=1e-4)


def test_symmetries_compose_and_do_not_augment_validation_cases(tmp_path, senders_override):
    symmetries = "data.symmetries=[{mirror: x}, {rotate: z, fold: 4}]"
    setup = prepare_setup(write_cases(tmp_path), symmetries, senders_override, "training.validation=0.34")
    assert len(setup.fitted_records) == 4
    assert len(setup.sampler.cases) == 32
    assert len(setup.validation_cases) == 2


def test_an_augmented_case_that_duplicates_a_test_case_is_excluded(tmp_path, senders_override):
    recipe = write_cases(tmp_path / "a")
    write_cases(tmp_path / "b", case_count=1, isometry=np.diag([-1.0, 1, 1]))
    (tmp_path / "b/train/c0.vtu").rename(tmp_path / "duplicate.vtu")
    with (tmp_path / "a/cases.csv").open("a") as table:
        table.write("\n" + (tmp_path / "b/cases.csv").read_text().splitlines()[1].replace("c0", "duplicate"))
    setup = prepare_setup(
        recipe, MIRROR, senders_override, "data.turns={fx: x}", f"data.test={tmp_path / 'duplicate.vtu'}"
    )
    assert len(setup.sampler.cases) == 11


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data.symmetries={mirror: z}"], "extend only along x and y"),
        (["data.symmetries={mirror: x, through: [3, 0, 0]}"], "set `through`"),
        (["data.symmetries={rotate: z}"], "fold: goes with rotate"),
        (["data.symmetries=[{mirror: x}, {mirror: x, through: [0.05, 0, 0]}]"], "more than 48"),
        (["data.symmetries={rotate: z, fold: 4}", "data.turns={fx: x}"], "components that it lacks"),
        ([MIRROR, "data.turns={u: tensor}"], "has 3 components"),
        ([MIRROR, "data.turns={fq: x}"], '"fq" is no input or output'),
        ([MIRROR, "data.turns={u: sideways}"], "give scalar, vector"),
        (["training.weights={T: 2}"], '"t" is not in data.outputs'),
        (["training.weights={P: 0}"], "greater than 0"),
    ],
)
def test_invalid_symmetries_and_weights_raise_input_error(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        prepare_setup(write_cases(tmp_path, case_count=2), *overrides)


def test_an_out_of_plane_component_requires_a_transform_rule(tmp_path):
    recipe = write_cases(tmp_path, case_count=2)
    mesh = meshio.read(path := tmp_path / "train/c1.vtu")
    mesh.point_data["U"] = mesh.point_data["U"] + 1
    mesh.write(path)
    with pytest.raises(InputError, match="across the mesh"):
        prepare_setup(recipe, MIRROR)
    assert len(prepare_setup(recipe, MIRROR, "data.turns={u: xx yy xy}").sampler.cases) == 4


def test_weights_make_the_loss_a_weighted_mean(tmp_path, senders_override):
    recipe = write_cases(tmp_path, case_count=2)
    unweighted = prepare_setup(recipe, MIRROR, senders_override)
    weighted = prepare_setup(recipe, MIRROR, senders_override, "training.weights={P: 3}")
    errors = [
        compute_relative_errors(unweighted.initial_network, setup.sampler.cases[:])
        for setup in (unweighted, weighted)
    ]
    torch.testing.assert_close(errors[1].mean(1), errors[0] @ torch.tensor([0.75, 0.25]))


def test_resuming_requires_the_same_transform_rules(gno, tmp_path):
    recipe = write_cases(tmp_path / "a")
    trained = gno("train", recipe, MIRROR, "data.turns={fx: x}", "--out", "run")
    assert "add 6 cases" in trained.err
    assert gno("train", "run/recipe.yaml", "--out", "run", "--resume").status == 0
    assert "data.turns" in gno("train", recipe, MIRROR, "--out", "run", "--resume").err


@pytest.mark.parametrize("offset", [0, 1e5])
def test_only_outputs_spanning_orders_of_magnitude_get_a_sinh_transform(offset):
    rng = np.random.default_rng(0)
    gaussian = rng.normal(size=5000)
    bimodal = (rng.random(5000) < 0.2) + 0.01 * rng.normal(size=5000)
    values = offset + np.column_stack(
        [gaussian, bimodal, np.exp(3 * gaussian / 2), 0 * gaussian, gaussian > 3]
    )
    ((column, median, unit, limit),) = fit_sinh_transforms(
        StandardScaler.from_blocks([values]).scale_values(values)
    )
    assert column == 2
    assert (median + unit * np.sinh(limit)) * values[:, 2].std() == pytest.approx(np.ptp(values[:, 2]), 0.05)


def test_the_sinh_transform_is_linear_beyond_its_limit():
    z = torch.tensor([[1.0, 1.0], [50.0, 50.0]], requires_grad=True)
    network = Network()
    network.forward = lambda batch: z
    outputs = add_sinh_transform(network, [(1, 0.5, 2.0, 3.0)])(None)
    expected = [[1, 0.5 + 2 * np.sinh(1)], [50, 0.5 + 2 * (np.sinh(3) + 47 * np.cosh(3))]]
    np.testing.assert_allclose(outputs.detach(), expected, rtol=1e-5)
    slopes = torch.autograd.grad(outputs.sum(), z)[0]
    np.testing.assert_allclose(slopes, [[1, 2 * np.cosh(1)], [1, 2 * np.cosh(3)]], rtol=1e-5)


def test_a_saved_model_with_a_sinh_transform_reproduces_its_validation_error(gno, tmp_path, senders_override):
    recipe = write_cases(tmp_path / "a", case_count=4, outputs="P")
    for path in (tmp_path / "a/train").iterdir():
        mesh = meshio.read(path)
        mesh.point_data["P"] = np.exp(3 * mesh.points[:, :2].sum(1))
        mesh.write(path)
    assert gno("train", recipe, senders_override, "training.steps=20", "--out", "run").status == 0
    assert Surrogate.load("run").encoding.sinh_transforms
    reported = json.loads(gno("evaluate", "run", "a/train", "--table", "a/cases.csv", "--json").out)
    losses = np.genfromtxt("run/history.csv", delimiter=",", names=True)["validation_error"]
    assert reported["training"]["P"]["centred_l2"] == pytest.approx(losses.min(), rel=1e-3)


@pytest.fixture
def pretrained_model(gno, tmp_path, senders_override):
    recipe = write_cases(tmp_path / "old")
    assert gno("train", recipe, senders_override, "training.steps=30", "--out", "pretrained").status == 0
    return Surrogate.load("pretrained")


def test_fine_tuning_preserves_the_encoding_and_architecture(gno, tmp_path, pretrained_model):
    recipe = write_cases(tmp_path / "new", seed=1, outputs=("u", "p"))
    recipe_data = yaml.safe_load(recipe.read_text())
    recipe.write_text(
        yaml.safe_dump({"data": recipe_data["data"], "training": {"start_from": "../pretrained"}})
    )
    assert gno("train", recipe, "training.steps=2", "--out", "runs/fine_tuned").status == 0
    fine_tuned = Surrogate.load("runs/fine_tuned")
    assert (fine_tuned.encoding, fine_tuned.parts.settings) == (
        pretrained_model.encoding,
        pretrained_model.parts.settings,
    )
    old_weights, new_weights = (
        torch.nn.utils.parameters_to_vector(model.network.parameters())
        for model in (pretrained_model, fine_tuned)
    )
    assert 0 < (new_weights - old_weights).norm() < 0.05 * old_weights.norm()
    before, after = (load_recipe(f"{run}/recipe.yaml").training for run in ("pretrained", "runs/fine_tuned"))
    assert after.learning_rate < before.learning_rate
    assert gno("train", "runs/fine_tuned/recipe.yaml", "--out", "runs/fine_tuned", "--resume").status == 0


def test_fine_tuning_reports_incompatible_settings_and_data(tmp_path, pretrained_model):
    recipe = write_cases(tmp_path / "new", case_count=2)
    for override, message in {
        "data.outputs=P": r"its outputs are \[P, U\], not \[P\]",
        "model.width=32": "its model.width is 16, not 32",
        "graph.radius=9": "its graph.radius is",
        "data.time=all": "one time, not a series",
        "data.table=": "value for",
    }.items():
        with pytest.raises(InputError, match=message):
            prepare_setup(recipe, "training.start_from=pretrained", override)
    (tmp_path / "new/cases.csv").write_text("case,Fx,Fy,Fz\nc0,1,1,0\nc1,1,1,2")
    with pytest.raises(InputError, match=r'c1.vtu: "Fz" differs'):
        prepare_setup(recipe, "training.start_from=pretrained")


def test_a_time_series_trains_from_graph_files_and_predicts_intermediate_times(
    gno, tmp_path, senders_override
):
    points, cells = create_grid(2, 4)
    times = [0, 0.5, 1, 2]
    (tmp_path / "cases").mkdir()
    for case in range(4):
        initial_values = (case + 1) * points[:, 0] + points[:, 1]
        entries = ""
        for step, time in enumerate(times):
            mesh = meshio.Mesh(points, [("quad", cells[:, [0, 1, 3, 2]])], {"u": initial_values / (1 + time)})
            mesh.write(tmp_path / f"cases/c{case}_{step}.vtu")
            entries += f'<DataSet timestep="{time}" file="c{case}_{step}.vtu"/>'
        text = f'<VTKFile type="Collection"><Collection>{entries}</Collection></VTKFile>'
        (tmp_path / f"cases/c{case}.pvd").write_text(text)
    data = {"cases": "cases/*.pvd", "time": "all", "inputs": "u", "outputs": "u"}
    (tmp_path / "r.yaml").write_text(
        yaml.safe_dump({"data": data, "model": SMALL_MODEL, "training": {"steps": 300}})
    )

    assert gno("build-graph", "cases/*.pvd", "--recipe", "r.yaml", "--out", "graphs").status == 0
    assert gno("train", "r.yaml", senders_override, "data.cases=graphs", "--out", "run").status == 0
    errors = json.loads(gno("evaluate", "run", "cases/*.pvd", "--json").out)["training"]["u"]
    assert errors["relative_l2"] < 0.3 * errors["mean_relative_l2"]

    assert gno("predict", "run", "cases/c2_0.vtu", "--out", "all").status == 0  # only the initial state
    assert pyvista.get_reader("all/c2_0.pvd").time_values == times
    assert gno("predict", "run", "cases/c2.pvd", "--times", "0.75", "--out", "one").status == 0
    interpolated = pyvista.read("one/c2.pvd")[0]
    np.testing.assert_allclose(interpolated["u"], (3 * points[:, 0] + points[:, 1]) / 1.75, atol=0.6)
    np.testing.assert_allclose(interpolated["u_error"], interpolated["u"] - interpolated["u_true"], atol=1e-6)
    assert "0 to 2" in gno("predict", "run", "cases/c2.pvd", "--times", "3").err
