"""A copy of an OpenFOAM case that starts from its initial fields, and shares no file with the original."""

import gzip
import os
import re
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gnocli.errors import InputError
from gnocli.meshes.io.formats.openfoam import find_time_directories
from gnocli.meshes.io.formats.openfoam_fields import FILE_ERRORS
from gnocli.meshes.io.formats.openfoam_status import is_initial_state, read_controls
from gnocli.meshes.io.formats.openfoam_syntax import Parser, find_file, get_number, get_word, read_bytes
from gnocli.meshes.io.openfoam_initial_fields import find_volume_fields
from gnocli.meshes.io.registry import is_openfoam_case
from gnocli.runtime.ledger import LEDGER_FILE

_TEMPLATE_NAMES = "0.orig", "0.org"
# Entries of the case directory. A copy of 0.orig would let restore0Dir replace the new fields.
_OMITTED_NAME = re.compile(
    r"\..*|0\.ori?g|processors?\d.*|postProcessing|VTK|EnSight|dynamicCode|logs?(\..*)?|.*\.(log|vtu|vtm|pvd)"
)
_GEOMETRY_DIRECTORIES = {"polyMesh", "triSurface", "geometry"}
_INCLUDE = re.compile(rb'(#(?:include|includeIfPresent|sinclude)\s*)"([^"\n]+)"')
_CASE_PREFIX = re.compile(r"(?:\$FOAM_CASE|\$\{FOAM_CASE\}|<case>|<(constant|system)>)/")


@dataclass(frozen=True)
class CaseCopy:
    """What to copy. Names are relative to the new case directory."""

    case_directory: Path
    time_name: str  # of the copy's only time directory
    files: dict[Path, Path]  # name to original
    field_paths: frozenset[Path]  # the originals whose copies may receive other values

    def write_files(self, directory: Path) -> None:
        """Write regular, writable files, so that no later write can reach the original through a link."""
        for name, original in self.files.items():
            path = directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, path)
            path.chmod(stat.S_IMODE(original.stat().st_mode) | stat.S_IWUSR)
            if _GEOMETRY_DIRECTORIES.isdisjoint(name.parts):
                self._redirect_includes(path, name)
        controls = read_controls(directory)
        is_start_implied = get_word(controls, "startFrom") in ("latestTime", "firstTime")
        if not is_start_implied and get_number(controls, "startTime") != float(self.time_name):
            with (directory / "system/controlDict").open("a", encoding="ascii") as file:
                file.write(f"\n// Set by gno\n#inputMode merge\nstartTime {self.time_name};\n")

    def _redirect_includes(self, path: Path, name: Path) -> None:
        """Give an absolute path to each #include whose file the copy lacks, such as ../../common/inlet."""

        def redirect_include(match: re.Match[bytes]) -> bytes:
            text = os.fsdecode(match[2])
            if prefix := _CASE_PREFIX.match(text):
                relative_path = Path(prefix[1] or "", text[prefix.end() :])
                original = self.case_directory / relative_path
            else:
                relative_path = name.parent / text
                original = self.files[name].parent / text
            copied = self.files.get(Path(os.path.normpath(relative_path)))
            is_intact = copied and copied not in self.field_paths and copied.resolve() == original.resolve()
            if is_intact or not find_file(original):
                return match[0]
            return b'%s"%s"' % (match[1], os.fsencode(original.resolve().as_posix()))

        content = read_bytes(path)
        if (redirected := _INCLUDE.sub(redirect_include, content)) != content:
            path.write_bytes(gzip.compress(redirected) if path.suffix == ".gz" else redirected)


def get_case_directory(path: Path) -> Path:
    """Return the directory of the case that `path` names, itself or through a .foam file."""
    directory = path.parent if path.suffix.lower() in (".foam", ".openfoam") and path.is_file() else path
    if not is_openfoam_case(directory):
        raise InputError(
            f"{path}: not a meshed OpenFOAM case; to initialize one, give a directory with constant/polyMesh"
        )
    return directory


def plan_copy(case_directory: Path) -> CaseCopy:
    """List the files of the copy: the initial fields, and all that is not a result.

    Raises:
        InputError: The solver would not read constant/polyMesh, or the case has no fields.
    """
    if not (case_directory / "system/controlDict").is_file():
        raise InputError(f"{case_directory}: has no system/controlDict; give a case that is ready to solve")
    time_directories = list(find_time_directories(case_directory).values())
    initial_directory, time_name = _select_initial_directory(case_directory, time_directories)
    _check_mesh(case_directory, [path for path in time_directories if path != initial_directory])
    entries = {
        Path(path.name): path
        for path in sorted(case_directory.iterdir())
        if not (
            path in time_directories or _OMITTED_NAME.fullmatch(path.name) or (path / LEDGER_FILE).exists()
        )
    }
    for path in sorted(initial_directory.iterdir()):
        name = re.sub(r"\.orig(?=(\.gz)?$)", "", path.name)  # the Foundation's solvers read U.orig for U
        is_shadowed = name != path.name and find_file(path.with_name(name.removesuffix(".gz")))
        if not (is_shadowed or name == "uniform"):  # uniform/ is the state of an earlier run
            entries[Path(time_name, name)] = path
    ancestors = {case_directory.resolve(), *case_directory.resolve().parents}
    files = dict(item for name, path in entries.items() for item in _list_files(name, path, ancestors))
    field_paths = frozenset(file.path for file in find_volume_fields(initial_directory).values())
    return CaseCopy(case_directory, time_name, files, field_paths)


def check_output_directory(case_directory: Path, output_directory: Path) -> None:
    """Refuse an `output_directory` in the case, or in a directory that the case links to."""
    case_path = case_directory.resolve()
    if (output_directory / case_path.name).resolve() == case_path:
        raise InputError(
            f"{case_directory}: its copy in {output_directory} would be the case itself; choose another --out"
        )
    roots = [path.resolve() for path in case_directory.rglob("*") if path.is_symlink()]
    for root in (case_path, *(root for root in roots if not case_path.is_relative_to(root))):
        if output_directory.resolve().is_relative_to(root):
            raise InputError(
                f"{output_directory}: is inside the case {case_directory}, which must stay unchanged; "
                "choose an --out outside it"
            )


def _list_files(name: Path, path: Path, ancestors: set[Path]) -> Iterator[tuple[Path, Path]]:
    """Follow links, except those that dangle or lead to one of `ancestors`."""
    if path.is_file():
        yield name, path
    elif path.is_dir() and path.resolve() not in ancestors:
        for child in sorted(path.iterdir()):
            yield from _list_files(name / child.name, child, ancestors | {path.resolve()})


def _select_initial_directory(case_directory: Path, time_directories: list[Path]) -> tuple[Path, str]:
    """Return the directory that has the boundary conditions, and its name in the copy."""
    controls = read_controls(case_directory)
    candidates = [
        *((path, path.name) for path in reversed(time_directories) if is_initial_state(path, controls)),
        *((case_directory / name, "0") for name in _TEMPLATE_NAMES),
        *((path, "0") for path in time_directories),  # a result holds the conditions too
    ]
    for directory, time_name in candidates:
        if find_volume_fields(directory):
            return directory, time_name
    if any(case_directory.glob("constant/*/polyMesh")):
        raise _build_region_error(case_directory)
    raise InputError(
        f"{case_directory}: has no fields in 0/ or 0.orig/, so its boundary conditions are unknown; add them "
        "or, for a decomposed case, run reconstructPar -withZero"
    )


def _build_region_error(case_directory: Path) -> InputError:
    return InputError(
        f"{case_directory}: has mesh regions, and only a single-region case can be initialized; predict "
        "without --initialize"
    )


def _check_mesh(case_directory: Path, omitted_directories: list[Path]) -> None:
    if any(case_directory.glob("constant/*/polyMesh")) or find_file(
        case_directory / "constant/regionProperties"
    ):
        raise _build_region_error(case_directory)
    subdomains = sorted(case_directory.glob("processor[0-9]*"))
    later_directories = [path for each in subdomains for path in find_time_directories(each).values()]
    for directory in (*omitted_directories, *later_directories):
        if find_file(directory / "polyMesh/points"):
            raise InputError(
                f"{directory}: holds another mesh than constant/polyMesh; run the mesher with -overwrite or, "
                "if the solver moved the mesh, give the case without its results"
            )
    # After snappyHexMesh -parallel, constant/polyMesh is still the background mesh.
    cell_counts = [_count_cells(directory) for directory in subdomains]
    cell_count = _count_cells(case_directory)
    if not cell_count or (any(cell_counts) and sum(cell_counts) != cell_count):
        raise InputError(
            f"{case_directory}: constant/polyMesh is incomplete, or differs from the mesh of the processor "
            "directories; run reconstructParMesh -constant, or delete those directories if they are outdated"
        )
    if collated := next(case_directory.glob("processors*/constant/polyMesh"), None):
        raise InputError(
            f"{collated}: is collated, so it cannot be compared with constant/polyMesh; run "
            f"reconstructParMesh -constant, and move {collated.parents[1].name} out of the case"
        )


def _count_cells(directory: Path) -> int:
    """Return 0 if `directory` has no readable mesh."""
    paths = [directory / "constant/polyMesh" / name for name in ("owner", "neighbour")]
    try:
        return 1 + max(int(Parser(path, directory).read_array("label").max(initial=-1)) for path in paths)
    except FILE_ERRORS:
        return 0
