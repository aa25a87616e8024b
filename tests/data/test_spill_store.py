import tracemalloc
from dataclasses import dataclass

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from gnocli import train
from gnocli.data.spill_store import LazySequence, SpillStore, prefetch_values
from tests.studies import QUICK, build_square, write_study


@dataclass
class Container:
    content: object
    shared: object = None


@given(st.lists(arrays(st.sampled_from(["f4", "f8", "i8", "?", "U3"]), array_shapes(min_dims=0, min_side=0))))
def test_spilled_arrays_round_trip(values):
    store = SpillStore(None, memory_budget=-1)
    fetchers = [store.store_value(Container({"arrays": [value, value.T]})) for value in values]
    prefetch_values(LazySequence(lambda fetch: fetch(), fetchers), range(len(fetchers)))
    for fetch, value in zip(fetchers, values, strict=True):
        np.testing.assert_equal(fetch().content["arrays"], [value, value.T])


def test_shared_parts_are_reused_and_the_mapping_is_copy_on_write(tmp_path):
    store = SpillStore(tmp_path, memory_budget=0)
    first = store.store_value(Container(torch.ones(3), Container(np.arange(4))))
    second = store.store_value(
        Container(torch.zeros(3), Container(np.arange(4))), first, lambda container: [container.shared]
    )
    resident = first()
    assert second().shared is resident.shared
    second().content.add_(1)
    assert not second().content.any()
    assert not any(tmp_path.iterdir())


def test_memory_stays_within_the_budget(tmp_path):
    store = SpillStore(tmp_path, memory_budget=1_000_000)
    tracemalloc.start()
    fetchers = [store.store_value(Container(np.full(50_000, float(number)))) for number in range(50)]
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert allocated_bytes < 1_500_000
    assert [fetch().content[-1] for fetch in fetchers] == list(range(50))


def test_spilling_gives_an_identical_model(tmp_path, monkeypatch):
    recipe = write_study(tmp_path, lambda seed: build_square(seed=seed % 3, gain=seed), 12, inputs=["a"])
    train(recipe, QUICK, out=tmp_path / "resident")
    monkeypatch.setattr("gnocli.data.spill_store.DEFAULT_MEMORY_BUDGET", 20_000)
    train(recipe, QUICK, out=tmp_path / "spilled")
    assert (tmp_path / "resident/model.gno").read_bytes() == (tmp_path / "spilled/model.gno").read_bytes()
