"""Mutated recipes, tables, models, graphs and checkpoints. `make fuzz` gives each loader 2,000.

A stored file is mutated in its bytes, which must be rejected or change nothing, or in its contents under a
new checksum, which must be rejected or give finite results.
"""

import copy
import faulthandler
import io
import os
import random
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import yaml

from gnocli import InputError, Surrogate, train
from gnocli.data.loading import load_single_case
from gnocli.data.table import read_table
from gnocli.recipe.load import dump_recipe, load_recipe
from gnocli.runtime.storage import load_arrays, save_arrays
from gnocli.surrogate.output import build_output
from gnocli.training.checkpoint import load_checkpoint
from gnocli.training.loop import iterate_steps
from gnocli.training.optimiser import Soap
from gnocli.training.setup import prepare_training
from gnocli.training.step import TrainingStep
from tests.formats.make import RECIPE, write_inputs
from tests.shape_studies import build_flow_case, write_flow_study
from tests.studies import QUICK

MUTATION_COUNT = int(os.environ.get("GNO_FUZZ", 100))
STORED_DIRECTORY = max(Path(__file__).parent.glob("formats/*/expected.json")).parent
EDGE_VALUES = [
    None,
    True,
    0,
    -1,
    2,
    3.5,
    4096,
    2**31,
    10**30,
    10**400,
    1e308,
    float("nan"),
    float("inf"),
    "",
    "x",
    "\0",
]
EDGE_VALUES += [
    "~nobody-at-all",
    "table",
    "cells",
    "pod",
    "fno",
    [],
    [[]],
    [1, 2],
    ["a"],
    {},
    {"": 0},
    {"a": {}},
]
SNIPPETS = [bytes([code]) for code in b"\n\r\t\0\xff\"',;:-[]{}&*!#|>?%e.9 "]
SNIPPETS += [
    b"&a [*a]",
    b"!!python/object:os.system ",
    b"\xef\xbb\xbf",
    b"1e999",
    b"nan",
    b"[" * 999,
    b"\\U9999",
]


def mutate_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        length = rng.choice([0, 1, 1, 8, 10**6])
        source_start = rng.randrange(len(content) + 1)
        content[start : start + length] = rng.choice(
            [rng.randbytes(1), rng.choice(SNIPPETS), content[source_start : source_start + 20]]
        )
    return bytes(content)


def mutate_tree(tree, rng):
    """Replace, remove or repeat one entry, at any depth."""
    root = [copy.deepcopy(tree)]
    entries = [(root, 0)]
    for container, key in entries:
        if isinstance(part := container[key], dict | list):
            keys = list(part) if isinstance(part, dict) else range(len(part))[:4]
            entries += [(part, child_key) for child_key in keys]
    container, key = rng.choice(entries)
    action = rng.random()
    if action < 0.15 and container is not root:
        del container[key]
    elif action < 0.25 and isinstance(container, list):
        container.append(container[key])
    else:
        source, source_key = rng.choice(entries)
        container[key] = copy.deepcopy(source[source_key] if action < 0.4 else rng.choice(EDGE_VALUES))
    return root[0]


def mutate_array(array, rng):
    flat = array.ravel().copy()
    with np.errstate(all="ignore"):
        flat[rng.randrange(len(flat) or 1) :][:1] = np.array(
            rng.choice([-1, 2**31 - 1, np.nan, 1e30, 0])
        ).astype(flat.dtype)
        retyped = array.astype(rng.choice(["f2", "f8", "i1", "u8", "?"]))
    return rng.choice(
        [flat.reshape(array.shape), flat, flat[:0], array[None], array.T, np.atleast_1d(array)[1:], retyped]
    )


def iterate_generators():
    """A hang ends the process with a trace."""
    for seed in range(MUTATION_COUNT):
        faulthandler.dump_traceback_later(120, exit=True, file=2)
        print("seed", seed)
        yield random.Random(seed)
    faulthandler.cancel_dump_traceback_later()


def fuzz_file(source, kind, directory, compute_results):
    """`compute_results` turns a path into a list of arrays."""
    arrays, description = load_arrays(source, kind)
    path = directory / source.name
    rejected_count = 0
    expected = compute_results(source)
    for rng in iterate_generators():
        mutation = rng.choice(["bytes", "description", "description", "array"])
        name = rng.choice(sorted(arrays))
        if mutation == "bytes":
            path.write_bytes(mutate_bytes(source.read_bytes(), rng))
        elif mutation == "array":
            save_arrays(path, kind, arrays | {name: mutate_array(arrays[name], rng)}, description)
        else:
            save_arrays(path, kind, arrays, mutate_tree(description, rng))
        try:
            results = compute_results(path)
        except InputError:
            rejected_count += 1
            continue
        assert all(np.isfinite(result).all() for result in results)
        if mutation == "bytes":
            np.testing.assert_equal(results, expected)
    assert 0 < rejected_count < MUTATION_COUNT


def predict_arrays(model, graph):
    case = load_single_case(graph, model.encoding.read_options)
    return list_arrays(model, model.predict_case(case, {"gain": 1.25}))


def list_arrays(model, prediction):
    estimates = [estimate.value for estimate in model.quantities.compute_estimates(prediction).values()]
    build_output(prediction, {}, model.provenance, has_overrides=False)
    return [*prediction.fields.values(), *prediction.uncertainty.values(), estimates]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mutated_models_are_rejected_or_finite(tmp_path):
    def compute_results(path):
        model = Surrogate.load(path, "cpu")
        return [
            array
            for graph in sorted(STORED_DIRECTORY.glob("*.gnograph"))
            for array in predict_arrays(model, graph)
        ]

    fuzz_file(STORED_DIRECTORY / "model.gno", "model", tmp_path, compute_results)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mutated_surface_models_are_rejected_or_finite(tmp_path):
    overrides = [*QUICK, "training.validation=0.4"]
    train(write_flow_study(tmp_path), overrides, out=tmp_path / "run")
    mesh = build_flow_case(0.4, column_count=16, row_count=2)

    def compute_results(path):
        model = Surrogate.load(path, "cpu")
        return list_arrays(model, model.predict_case(model.load_case(mesh), {"speed": 1.5}))

    fuzz_file(tmp_path / "run/model.gno", "model", tmp_path, compute_results)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mutated_graphs_are_rejected_or_finite(tmp_path):
    model = Surrogate.load(STORED_DIRECTORY / "model.gno", "cpu")
    fuzz_file(
        STORED_DIRECTORY / "other.gnograph", "graph", tmp_path, lambda path: predict_arrays(model, path)
    )


def test_mutated_checkpoints_are_rejected_or_finite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    source = STORED_DIRECTORY / "checkpoint.safetensors"
    problem = prepare_training(load_recipe("recipe.yaml"), Surrogate.load(STORED_DIRECTORY, "cpu").device)
    trainer = TrainingStep(problem.initial_network, Soap(problem.initial_network.parameters()))
    identity = load_arrays(source, "checkpoint")[1]["identity"]

    def compute_results(path):
        best_weights = trainer.optimiser.weights.repeat(1, 1)
        progress = load_checkpoint(path, identity, trainer.optimiser.get_state() | {"best": best_weights})
        list(iterate_steps(trainer, problem.sampler, [], problem.recipe.training, progress, best_weights[0]))
        return [best_weights.numpy()]

    fuzz_file(source, "checkpoint", tmp_path, compute_results)


def test_mutated_recipes_are_rejected_or_round_trip(tmp_path):
    """A recipe that is accepted must round-trip through the text that a run saves."""
    tree = yaml.safe_load(RECIPE)
    path = tmp_path / "recipe.yaml"
    accepted_count = 0
    tree["data"] |= {"periods": [[1, 0, 0]], "symmetries": [{"mirror": "y"}], "turns": {"p": "scalar"}}
    for rng in iterate_generators():
        if rng.random() < 0.5:
            path.write_text(yaml.safe_dump(mutate_tree(tree, rng)))
        else:
            path.write_bytes(mutate_bytes(yaml.safe_dump(tree, default_flow_style=None).encode(), rng))
        try:
            recipe = load_recipe(path)
        except InputError as error:
            assert str(path) in str(error)
            continue
        path.write_text(dump_recipe(recipe, tmp_path), encoding="utf-8")
        accepted_count += 1
        paths = {"data": {"cases", "test", "table"}}  # these are normalised
        assert load_recipe(path).model_dump(exclude=paths) == recipe.model_dump(exclude=paths)
    assert accepted_count


def test_mutated_tables_keep_untouched_rows(tmp_path):
    """A row that the mutation did not touch must keep its value, or the table be rejected."""
    rows = [["case", "load", "steel"], *([f"run{n}", n + 0.25, "abc"[n % 3]] for n in range(8))]
    lines = [",".join(map(str, row)).encode() for row in rows]
    book = openpyxl.Workbook()
    accepted_count = 0
    for row in rows:
        book.active.append(row)
    book.save(workbook_stream := io.BytesIO())
    with zipfile.ZipFile(workbook_stream) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    for rng in iterate_generators():
        mutation = rng.choice(["csv", "csv", "part", "zip"])
        path = tmp_path / "cases.xlsx"
        if mutation == "csv":
            mutated_lines = lines.copy()
            line_index = rng.choice([0, 1, 2, 3, 6, 7, 8])
            mutated_lines[line_index] = mutate_bytes(mutated_lines[line_index], rng)
            (path := path.with_suffix(".csv")).write_bytes(b"\n".join(mutated_lines))
        elif mutation == "zip":
            path.write_bytes(mutate_bytes(workbook_stream.getvalue(), rng))
        else:
            mutated_name = rng.choice([*parts, *["xl/worksheets/sheet1.xml"] * 5])
            with zipfile.ZipFile(path, "w") as archive:
                for name, content in parts.items():
                    archive.writestr(name, mutate_bytes(content, rng) if name == mutated_name else content)
        try:
            values = read_table(path).get_case_values("run4", Path("run4.vtu"), ["load"])
        except InputError as error:
            assert str(path) in str(error)
            continue
        accepted_count += 1
        assert (
            values == {"load": 4.25} or mutation == "part" or (mutation == "csv" and line_index == 0)
        )  # a name may have moved
    assert accepted_count
