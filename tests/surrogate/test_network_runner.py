"""Batched prediction, with a GPU's batch size on the CPU, and recovery from out of memory."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnocli import InputError, Surrogate, train
from gnocli.surrogate.jobs import Job, predict_sources
from gnocli.surrogate.network_runner import MAX_BATCH_CASES, NetworkRunner
from gnocli.training.record_predictor import RecordPredictor
from tests.formats.make_variants import build_mesh
from tests.shape_studies import build_box_surface, build_solid_case, write_solid_study
from tests.studies import QUICK, build_square

FORMATS = Path(__file__).parents[1] / "formats"
SOLID_MODEL = FORMATS / "model3-graph2-checkpoint1/solid.gno"
ROWS = [{"gain": 1 + index / 8, "alloy": "steel", "load": 1.2 + index / 8} for index in range(5)]

pytestmark = pytest.mark.filterwarnings("ignore::gnocli.GnoWarning")


@pytest.fixture
def batch_sizes(monkeypatch):
    """The number of cases in each forward pass."""
    sizes = []
    run_network = NetworkRunner._run_network

    def record_size(runner, cases):
        sizes.append(len(cases))
        return run_network(runner, cases)

    monkeypatch.setattr(NetworkRunner, "_run_network", record_size)
    return sizes


def enable_batches(monkeypatch):
    for module in ("network_runner", "designs"):
        monkeypatch.setattr(f"gnocli.surrogate.{module}.choose_batch_nodes", lambda *_: 10**6)


def predict_all(model_path, paths, rows):
    """Return each case's error message, or its fields and quantities. One path is a design study."""
    model = Surrogate.load(model_path, "cpu")
    names = list(map(str, range(len(rows))))
    rows = [{name: row[name] for name in model.encoding.parameter_names} for row in rows]
    job = Job(paths, names, names, rows, None, len(paths) == 1, True)
    return [
        str(result)
        if isinstance(result, InputError)
        else {name: estimate.value for name, estimate in model.compute_estimates(result).items()}
        | getattr(result, "fields", {})
        for result in predict_sources(model, job, None)
    ]


def assert_results_match(results, expected_results):
    for result, expected in zip(results, expected_results, strict=True):
        if isinstance(expected, str):
            assert result == expected
        else:
            assert expected
            torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4)


@given(st.lists(st.integers(1, 60), max_size=200), st.sampled_from([0, 50, 200, 10**6]))
def test_batches_keep_the_order_and_fit_when_padded(node_counts, max_nodes):
    runner = SimpleNamespace(max_batch_nodes=max_nodes)
    batches = list(NetworkRunner.split_batches(runner, node_counts, int))
    assert [count for batch in batches for count in batch] == node_counts
    for batch, following in zip(batches, [*batches[1:], None], strict=False):
        assert len(batch) == 1 or len(batch) * max(batch) <= max_nodes
        if following and len(batch) < MAX_BATCH_CASES:
            assert (len(batch) + 1) * max(*batch, following[0]) > max_nodes
    assert all(0 < len(batch) <= MAX_BATCH_CASES for batch in batches)


@pytest.mark.parametrize("reads_surface", [False, True])
def test_files_share_a_pass_and_bad_ones_keep_their_errors(reads_surface, tmp_path, monkeypatch, batch_sizes):
    model_path = SOLID_MODEL if reads_surface else FORMATS / "variants-format1/cp.gno"
    paths = [tmp_path / f"{index}.vtu" for index in range(5)]
    for index, path in enumerate(paths):
        if reads_surface:
            build_solid_case(2 + index / 5, counts=(4 + index, 3, 3)).save(path)
        else:
            build_square(8 + index).write(path)
    paths[2].write_text("damaged")
    overflowing_rows = [*ROWS[:4], ROWS[4] | {"gain": 1e300, "load": 1e300}]
    expected = [predict_all(model_path, paths, rows) for rows in (ROWS, overflowing_rows)]
    assert [[isinstance(result, str) for result in results] for results in expected] == [
        [False, False, True, False, False],
        [False, False, True, False, True],
    ]
    assert set(batch_sizes) == {1}
    batch_sizes.clear()
    enable_batches(monkeypatch)
    assert_results_match(predict_all(model_path, paths, ROWS), expected[0])
    assert batch_sizes == [4]
    assert_results_match(predict_all(model_path, paths, overflowing_rows), expected[1])


def test_the_rows_of_a_surface_share_a_pass(tmp_path, monkeypatch, batch_sizes):
    monkeypatch.setattr("gnocli.surrogate.surfaces.prediction.SurfacePrediction.is_familiar", False)
    path = tmp_path / "box.stl"
    build_box_surface(2.5).save(path)
    expected = predict_all(SOLID_MODEL, [path], ROWS[:3])
    pass_count = len(batch_sizes)
    batch_sizes.clear()
    enable_batches(monkeypatch)
    assert_results_match(predict_all(SOLID_MODEL, [path], ROWS[:3]), expected)
    assert batch_sizes == [pass_count]


@pytest.mark.parametrize("variant", ["local-global", "cp", "fno"])
@pytest.mark.parametrize("max_nodes", [170, 50, 5])
def test_out_of_memory_halves_the_batch_and_then_the_tiles(variant, max_nodes):
    model = Surrogate.load(FORMATS / f"variants-format1/{variant}.gno", "cpu")
    case = model.load_case(build_mesh(1.25))  # of 81 nodes
    expected = [each.fields for each in model.predict_rows(case, ROWS)]

    def limit_memory(network, arguments):
        [batch] = arguments
        if (batch.tiles.tile_size if batch.tiles else len(batch.points)) > max_nodes:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.network.register_forward_pre_hook(limit_memory)
    if max_nodes == 5 or (max_nodes, variant) == (50, "fno"):
        with pytest.raises(torch.OutOfMemoryError):
            model.predict_rows(case, ROWS)
    else:
        assert_results_match([each.fields for each in model.predict_rows(case, ROWS)], expected)


def test_training_predicts_each_validation_case_once(tmp_path, monkeypatch, senders_override):
    names = []
    store_result = RecordPredictor._store_result

    def record_name(predictor, record, result):
        names.append(record.name)
        return store_result(predictor, record, result)

    monkeypatch.setattr(RecordPredictor, "_store_result", record_name)
    overrides = [*QUICK, senders_override, "training.validation=0.75", "model.kind=local-global"]
    model = train(write_solid_study(tmp_path, 12), overrides, out=tmp_path / "run", device="cpu")
    auxiliary_models = model.parts.auxiliary_models
    assert auxiliary_models.network_intervals or auxiliary_models.part_intervals
    assert len(names) == len(set(names)) >= 9
