"""The saved results of finished trials, from which an interrupted benchmark continues."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from gnocli.data.dataset import Dataset
from gnocli.data.digests import compute_digest
from gnocli.data.fingerprints import compute_input_fingerprint, compute_output_fingerprint
from gnocli.runtime.storage import write_text


class TrialStore:
    """One JSON file per result, named by a digest of all that determines it, gno's source code included."""

    def __init__(self, directory: Path, dataset: Dataset, *settings: str) -> None:
        self.directory = directory
        self.loaded_count = 0
        sources = (path.read_text("utf-8") for path in sorted(Path(__file__).parents[1].rglob("*.py")))
        test_digests = (
            compute_digest(
                record.parameters,
                compute_input_fingerprint(record.case, dataset.inputs),
                compute_output_fingerprint(record.case, dataset.outputs),
            )
            for record in dataset.test
        )
        self._digest = compute_digest(dataset.fingerprint, *test_digests, *settings, *sources)

    def load_or_compute[T](self, key: str, result_type: type[T], compute: Callable[[], T]) -> T:
        """Return the saved result of `key`. If its file is missing or invalid, call `compute` and save
        that.
        """
        adapter = TypeAdapter(result_type)
        path = self.directory / f"{compute_digest(self._digest, key)}.json"
        with suppress(OSError, ValueError, LookupError):
            result = adapter.validate_python(json.loads(path.read_bytes())[key])
            self.loaded_count += 1
            return result
        result = compute()
        write_text(path, json.dumps({key: adapter.dump_python(result)}) + "\n")
        return result
