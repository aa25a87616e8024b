"""The files of each case's prediction in an output directory."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from gnocli.meshes.io.write import write_block_series, write_blocks, write_mesh
from gnocli.runtime.ledger import OutputDirectory
from gnocli.surrogate.output import CaseOutput

PREDICTION_SUFFIXES = ".vtu", ".vtm", ".pvd"


class CaseFiles:
    """A case has one prediction: STEM.vtu, or STEM.vtm or STEM.pvd with its members in the directory STEM.

    `source` is a text from `OutputDirectory.describe_source`.
    """

    def __init__(self, directory: OutputDirectory) -> None:
        self._directory = directory
        self._earlier_names: dict[str, list[str]] = {}  # by stem, with a collection before its members
        for name in sorted(directory.recorded_names):
            if name.endswith(PREDICTION_SUFFIXES):
                stem = name.rpartition("/")[0] or name.rpartition(".")[0]
                self._earlier_names.setdefault(stem, []).append(name)

    def check_writable(self, stem: str, source: str, suffix: str) -> None:
        """Raise an InputError if replacing the case's prediction by STEM + `suffix` would lose a file."""
        for name in dict.fromkeys([stem + suffix, *self._earlier_names.get(stem, ())]):
            self._directory.check_writable(name, source)

    def list_earlier_files(self, stem: str) -> list[str]:
        """Return the case's existing prediction files, without the members of a collection."""
        names = self._earlier_names.get(stem, ())
        return [name for name in names if "/" not in name and (self._directory.path / name).exists()]

    @contextmanager
    def create_directory(self, stem: str, source: str) -> Iterator[Path]:
        """Yield a temporary directory, which becomes the directory STEM and replaces the prediction."""
        earlier_names = self.list_earlier_files(stem)
        for name in earlier_names:
            self._directory.check_writable(name, source)
        with self._directory.create_directory(source, stem) as draft:
            yield draft
        for name in earlier_names:
            self._directory.remove_file(name, source)

    def write_output(self, stem: str, source: str, output: CaseOutput) -> Path:
        """Write the prediction, remove the other files of an earlier one, and return the path to open."""
        directory = self._directory
        create_file = partial(directory.create_file, source)
        name = stem + select_suffix(len(output.blocks), output.is_series)
        path = directory.path / name
        steps = output.list_steps()
        members = []
        if output.is_series:
            series = {block: [step[block] for step in steps] for block in output.blocks}
            members = write_block_series(series, path, create_file)
        elif len(output.blocks) > 1:
            members = write_blocks(steps[0], output.field_data, path, create_file)
        else:
            [mesh] = steps[0].values()
            write_mesh(mesh, path, create_file)
        current_names = dict.fromkeys([name, *members])
        for earlier_name in self._earlier_names.get(stem, ()):
            if earlier_name not in current_names:
                directory.remove_file(earlier_name, source)
                if "/" in earlier_name:
                    with suppress(OSError):  # it is not empty
                        (directory.path / stem).rmdir()
        self._earlier_names[stem] = list(current_names)
        return path


def select_suffix(block_count: int, is_series: bool) -> str:
    return ".pvd" if is_series else ".vtm" if block_count > 1 else ".vtu"
