from pathlib import Path

import pytest

from gnocli.bench import compilation, pipeline


def test_each_command_runs_with_an_empty_cache_and_then_with_the_same_cache(run_bench, monkeypatch):
    calls = []

    def record_call(*arguments, environment):
        calls.append((arguments[2], environment["NUMBA_CACHE_DIR"], Path(arguments[3]), arguments[-1]))

    monkeypatch.setattr(pipeline, "PLATE_COUNT", 1)
    monkeypatch.setattr(compilation, "run_python", record_call)
    times, summary = run_bench("pipeline", "--only", "compile")["tables"]
    commands, caches, inputs, outputs = zip(*calls, strict=True)
    assert commands == ("train", "train", "predict", "predict") * 2
    assert caches[::2] == caches[1::2] and len(set(caches)) == 4
    assert inputs[2::4] == outputs[::4] and len(set(outputs)) == 8
    seconds = [row["ms"] / 1000 for row in times["rows"]]
    expected = [first - second for first, second in zip(seconds[::2], seconds[1::2], strict=True)]
    assert [row["measured"] for row in summary["rows"]] == pytest.approx(expected)
