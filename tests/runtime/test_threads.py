import threading
from functools import partial

import pytest

from gnocli.runtime import threads


@pytest.fixture(params=["openmp", "thread pool"], autouse=True)
def thread_backend(request, monkeypatch):
    if request.param == "thread pool":
        monkeypatch.setattr(threads, "_gomp_parallel", None)


def test_jobs_run_concurrently_and_results_keep_their_order():
    barrier = threading.Barrier(3, timeout=20)

    def wait_and_return(number):
        barrier.wait()
        return number

    assert threads.run_on_torch_threads([partial(wait_and_return, number) for number in range(3)]) == [
        0,
        1,
        2,
    ]


def test_job_exception_propagates_to_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.run_on_torch_threads([lambda: 1, lambda: 1 / 0])
