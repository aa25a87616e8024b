import pickle

import pytest

from gnocli.data.loading import GeometryCache, ReadOptions, load_cases, load_single_case
from tests.studies import build_square


@pytest.fixture
def paths(tmp_path):
    """Two cases on one mesh, and one on another."""
    paths = [tmp_path / f"{index}.vtu" for index in range(3)]
    for path, size in zip(paths, (4, 4, 5), strict=True):
        build_square(size).write(path)
    return paths


def test_geometry_is_shared_within_one_call_only(paths):
    first, second = load_cases(paths[:2], ReadOptions())
    assert first.geometry is second.geometry
    assert load_single_case(paths[0], ReadOptions()).geometry is not first.geometry


def test_cache_is_keyed_by_mesh_and_read_options(paths):
    cache = GeometryCache()
    geometry = load_single_case(paths[0], ReadOptions(), cache).geometry
    assert load_single_case(paths[1], ReadOptions(), cache).geometry is geometry
    cell_geometry = load_single_case(paths[1], ReadOptions(node_location="cells"), cache).geometry
    assert cell_geometry is not geometry
    assert load_single_case(paths[2], ReadOptions(node_location="cells"), cache).geometry is not cell_geometry


def test_cache_is_pickled_empty(paths):
    cache = GeometryCache()
    load_single_case(paths[0], ReadOptions(), cache)
    assert pickle.dumps(cache) == pickle.dumps(GeometryCache())
