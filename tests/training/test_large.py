import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnocli import InputError, Surrogate, train
from gnocli.data.loading import ReadOptions, build_loaded_case
from gnocli.data.mesh_graphs import extract_node_set
from gnocli.graphs.clusters import Clusters
from gnocli.graphs.node_set import NodeSet
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.recipe.load import load_recipe
from gnocli.training.hyperparameters import Hardware, choose_sample_size
from gnocli.training.loss import compute_relative_errors
from gnocli.training.optimiser import Soap
from gnocli.training.setup import prepare_training
from gnocli.training.step import TrainingStep
from tests.studies import QUICK, build_square, write_study

CPU = torch.device("cpu")


def create_fine_mesh(seed):
    return build_square(40, seed, gain=1 + seed % 7 / 7)


@given(st.floats(1, 3000), st.integers(0, 9))
def test_clusters_partition_the_mesh_and_preserve_its_measure(cluster_size, seed):
    node_set = extract_node_set(
        build_loaded_case([convert_to_mesh(create_fine_mesh(0))], ReadOptions()), ReadOptions()
    )
    clusters = Clusters.from_nodes(node_set, cluster_size)
    sampled_indices, sample = clusters.sample_nodes(np.random.default_rng(seed))
    assert sorted(clusters.node_indices) == list(range(1600))
    assert len(set(sampled_indices)) == pytest.approx(max(1600 / cluster_size, 1), abs=1)
    assert sample.weights.sum() == pytest.approx(node_set.weights.sum())


def test_clusters_and_their_adjacency_stay_within_connected_components():
    """Two disconnected paths of 50 nodes each are 1e-3 apart."""
    positions = np.c_[np.tile(np.arange(50.0), 2), np.repeat([0, 1e-3], 50), np.zeros(100)]
    neighbours = [[j for j in (i - 1, i + 1) if j // 50 == i // 50] for i in range(100)]
    offsets = np.cumsum([0, *map(len, neighbours)])
    adjacency = np.concatenate(neighbours).astype(np.int32)
    clusters = Clusters.from_nodes(NodeSet(positions, np.ones(100), offsets, adjacency, 1), 5)
    cluster_components = [
        set(indices // 50) for indices in np.split(clusters.node_indices, clusters.offsets[1:-1])
    ]
    assert all(len(components) == 1 for components in cluster_components)
    for components, adjacent_indices in zip(
        cluster_components, np.split(clusters.adjacency, clusters.adjacency_offsets[1:-1]), strict=True
    ):
        assert all(cluster_components[index] == components for index in adjacent_indices)


@pytest.mark.parametrize(
    ("model_overrides", "create_mesh"),
    [
        (["model.local_layers=0"], create_fine_mesh),
        ([], create_fine_mesh),
        (
            ["model.kind=cp"],
            lambda seed: build_square(40, seed),
        ),  # cp has no global layer that could infer `gain`
    ],
)
def test_training_on_node_samples_generalises_to_full_meshes(tmp_path, model_overrides, create_mesh):
    recipe = write_study(tmp_path, create_mesh, 10, inputs=["a"])
    overrides = ["model.width=16", "model.layers=2", "training.steps=250", "training.report=false"]
    train(recipe, [*overrides, *model_overrides, "training.nodes=200"], out=tmp_path / "run")
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test"]["p"]["centred_l2"] < 0.12


def test_the_sampled_loss_estimates_the_full_loss_with_symmetries(tmp_path):
    recipe = write_study(
        tmp_path, create_fine_mesh, 3, 0, symmetries=[{"mirror": "y", "through": [0, 0.5, 0]}]
    )
    full = prepare_training(load_recipe(recipe, ["model.senders=mesh"]), CPU)
    sampled = prepare_training(load_recipe(recipe, ["model.senders=mesh", "training.nodes=200"]), CPU)
    assert len(sampled.sampler.cases) == 16 * len(full.sampler.cases) == 96
    assert {len(case.inputs) for case in sampled.sampler.cases} == {200}
    full_loss, sampled_loss = (
        compute_relative_errors(setup.initial_network, list(setup.sampler.cases)).mean().item()
        for setup in (full, sampled)
    )
    assert sampled_loss == pytest.approx(full_loss, rel=0.03)


def test_sample_size_depends_on_node_count_and_unsupported_sampling_is_rejected(tmp_path):
    recipe = write_study(tmp_path)

    def resolve_sample_size(node_count, *overrides):
        return choose_sample_size(load_recipe(recipe, overrides), node_count, Hardware.from_device(CPU), None)

    assert resolve_sample_size(5000, "training.minutes=1") == 5000
    assert (
        resolve_sample_size(10**6, "training.minutes=1")
        < resolve_sample_size(10**6, "training.minutes=30")
        < 10**5
    )
    assert (
        resolve_sample_size(10**6, "graph.radius=0.1")
        == resolve_sample_size(10**6, "model.kind=fno")
        == 10**6
    )
    with pytest.raises(InputError, match="training.nodes.*radius given as a number"):
        resolve_sample_size(10**6, "graph.radius=0.1", "training.nodes=1000")


def test_per_case_gradient_accumulation_matches_the_batched_step(tmp_path, monkeypatch):
    recipe = load_recipe(write_study(tmp_path, inputs=["a"]), QUICK)
    weights = []
    for max_worker_nodes in (100, 10):
        monkeypatch.setattr("gnocli.training.step._MAX_WORKER_NODES", max_worker_nodes)
        setup = prepare_training(recipe, CPU)
        step = TrainingStep(setup.initial_network, Soap(setup.initial_network.parameters()))
        step.train_batch(list(setup.sampler.cases), 1e-3)
        weights.append(step.optimiser.weights)
    torch.testing.assert_close(*weights)


@pytest.mark.parametrize("radius", ["auto", "0.3"])
def test_tiling_preserves_fields_and_prediction_intervals(gno, tmp_path, radius):
    recipe = write_study(tmp_path, cases=20, inputs=["a"], outputs=["p", "k"])
    train(
        recipe, [*QUICK, "training.steps=40", "training.validation=0.5", f"graph.radius={radius}"], out="run"
    )
    mesh = build_square(20, 1)
    mesh.points[:, 0] **= 4  # graded, so that some radii increase and some senders are sampled
    results = []
    for memory in (None, 0.001):
        model = Surrogate.load("run", memory=memory)
        prediction = model.predict_case(model.load_case(mesh), {})
        results.append(prediction.fields | {"p_uncertainty": prediction.compute_uncertainty()["p"]})
    untiled, tiled = results
    for name in ("p", "k", "p_uncertainty"):
        np.testing.assert_allclose(
            tiled[name], untiled[name], atol=1e-5, rtol=2e-3 * (name == "p_uncertainty")
        )
    assert "give a positive number" in gno("predict", "run", "test", "--memory", "0").err
