import hashlib

import pytest

from gnocli.bench.gil_share import CAN_MEASURE_GIL_SHARE, measure_gil_share


@pytest.mark.skipif(not CAN_MEASURE_GIL_SHARE, reason="the platform has no profiling timer")
def test_python_holds_the_gil_and_hashing_releases_it():
    data = bytes(10_000_000)
    assert measure_gil_share(lambda: sum(range(100_000)), 0.2).fraction > 0.5
    assert measure_gil_share(lambda: hashlib.sha256(data), 0.2).fraction < 0.5
