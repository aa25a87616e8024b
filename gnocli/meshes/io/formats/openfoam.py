"""OpenFOAM cases, reconstructed or decomposed, with one region or several. VTK builds the cells."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from vtkmodules.vtkIOGeometry import vtkOpenFOAMReader

from gnocli.errors import InputError, UnsolvedCaseError
from gnocli.meshes.concatenation import take_cells, take_points
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.formats.openfoam_fields import FILE_ERRORS, find_field_files, read_field
from gnocli.meshes.io.formats.openfoam_mesh import PolyMesh
from gnocli.meshes.io.formats.openfoam_status import infer_solver_status, is_initial_state, read_controls
from gnocli.meshes.io.formats.openfoam_syntax import Dictionary, find_file, read_bytes
from gnocli.meshes.io.truncation import read_tail
from gnocli.meshes.io.vtk_conversion import extract_vtk_blocks
from gnocli.meshes.io.vtk_pipeline import call_vtk_checked, set_file_name
from gnocli.meshes.mesh import Mesh

_TIME_NAME = re.compile(r"-?\d+\.?\d*(e[-+]?\d+)?")
_FIELD_FILE_ENDING = b"*** //"  # of the comment line that a solver writes last
# Meshing utilities write these fields into time directories, which does not make those results.
MESH_FIELDS = {"cellLevel", "pointLevel", "cellToRegion", "nSurfaceLayers", "thickness", "thicknessFraction"}


def open_openfoam(path: Path) -> OpenedFile:
    """Read the processor directories where they have gone on past the last reconstructed time."""
    case_directory = path if path.is_dir() else path.parent
    controls = read_controls(case_directory)
    subdomains = _select_subdomains(case_directory, controls)
    all_times = sorted({time for subdomain in subdomains for time in subdomain.steps})
    times = [time for time in all_times if all(time in subdomain.steps for subdomain in subdomains)]
    # A killed parallel run may have written its last time in only some subdomains.
    is_interrupted = times != all_times
    if is_interrupted and times != all_times[:-1]:
        raise InputError(f"{path}: a processor directory lacks a time; copy the case again")

    def load_step(step: int) -> list[Block]:
        time = times[step] if times else None
        return [block for subdomain in subdomains for block in subdomain.load_blocks(time)]

    if not times or is_initial_state(subdomains[0].steps[times[-1]], controls):
        return OpenedFile([], lambda _: load_step(-1), solver_status="unsolved")
    status = "stopped" if is_interrupted else infer_solver_status(case_directory, times[-1], controls)
    return OpenedFile([] if times == [0] else times, load_step, solver_status=status)


def _select_subdomains(case_directory: Path, controls: Dictionary) -> "list[_Subdomain]":
    reconstructed = _Subdomain(case_directory, case_directory, controls)
    last_time = max(reconstructed.steps, default=0) if reconstructed.regions else -np.inf
    collated = [directory for directory in case_directory.glob("processors*") if directory.is_dir()]
    if any(time > last_time for directory in collated for time in find_time_directories(directory)):
        raise InputError(
            f"{case_directory}: its latest results are decomposed and collated; run reconstructPar"
        )
    count = sum(bool(re.fullmatch(r"processor\d+", entry.name)) for entry in case_directory.iterdir())
    if not count:
        return [reconstructed]
    first = _Subdomain(case_directory / "processor0", case_directory, controls)
    if first.regions and max(first.steps, default=0) <= last_time:
        return [reconstructed]
    directories = [case_directory / f"processor{index}" for index in range(1, count)]
    subdomains = [first, *(_Subdomain(directory, case_directory, controls) for directory in directories)]
    if not all(subdomain.regions and subdomain.count_subdomains() <= count for subdomain in subdomains):
        raise InputError(f"{case_directory}: a processor directory is missing; copy the case again")
    return subdomains


def find_time_directories(directory: Path) -> dict[float, Path]:
    paths = [path for path in directory.glob("*") if _TIME_NAME.fullmatch(path.name) and path.is_dir()]
    return dict(sorted((float(path.name), path) for path in paths))


def _has_results(directory: Path) -> bool:
    return any(file.name not in MESH_FIELDS for file in find_field_files(directory))


class _Subdomain:
    """The case directory, or one processor directory. The default region is called ""."""

    def __init__(self, directory: Path, case_directory: Path, controls: Dictionary) -> None:
        self.directory = directory
        self.case_directory = case_directory
        self.controls = controls
        self.time_directories = find_time_directories(directory)
        self.regions = self._find_regions()
        self.steps = {
            time: path
            for time, path in self.time_directories.items()
            if any(_has_results(path / region) for region in self.regions)
        }
        self.reader: Any = None
        self.meshes: dict[str, PolyMesh] = {}

    def count_subdomains(self) -> int:
        """Return the least number of subdomains that the processor patches imply."""
        names = [name for region in self.regions for name in self._get_mesh(region, -np.inf).patches]
        return 1 + max(map(int, re.findall(r"procBoundary\d+to(\d+)", " ".join(names))), default=0)

    def load_blocks(self, time: float | None) -> list[Block]:
        mesh_time = max(self.time_directories, default=0) if time is None else time
        self.reader = self.reader or self._create_reader()
        call_vtk_checked(lambda: self.reader.UpdateTimeStep(mesh_time))
        blocks_by_region: dict[str, list[Block]] = {region: [] for region in self.regions}
        for block in extract_vtk_blocks(self.reader.GetOutputDataObject(0)):
            region = block.name[0] if block.name[0] in self.regions else ""
            if region in self.regions:
                mesh = replace(block.mesh, field_data={})  # drops CasePath
                blocks_by_region[region].append(Block(block.name, mesh, is_marker=True))
        return [
            block
            for region, blocks in blocks_by_region.items()
            if blocks
            for block in self._add_fields(blocks, region, self._get_mesh(region, mesh_time), time)
        ]

    def _find_regions(self) -> list[str]:
        constant = self.directory / "constant"
        regions = sorted(
            path.parent.name for path in constant.glob("*/polyMesh") if find_file(path / "faces")
        )
        properties = find_file(self.case_directory / "constant/regionProperties")
        if regions and (properties or "regionSolvers" in self.controls):
            # splitMeshRegions keeps the unsplit mesh and its initial fields in addition to the regions.
            declaration = read_bytes(properties).decode(errors="replace") if properties else ""
            words = re.findall(r"[^\s();]+", declaration)
            return [region for region in regions if region in words] or regions
        if not (constant / "polyMesh").is_dir():
            return regions
        for path in reversed(self.time_directories.values()):
            solved = [region for region in ("", *regions) if not regions or _has_results(path / region)]
            if solved:
                return solved
        return [""]

    def _get_mesh(self, region: str, time: float) -> PolyMesh:
        instances = [path for other, path in reversed(self.time_directories.items()) if other <= time]
        candidates = [path / region / "polyMesh" for path in (*instances, self.directory / "constant")]
        directories = tuple(filter(Path.is_dir, candidates))
        if region not in self.meshes or self.meshes[region].directories != directories:
            self.meshes[region] = PolyMesh(directories)
        return self.meshes[region]

    def _create_reader(self) -> Any:
        reader = set_file_name(vtkOpenFOAMReader(), self.directory.absolute() / "case.foam")  # need not exist
        reader.SetCreateCellToPoint(False)
        reader.SetSkipZeroTime(False)
        reader.SetReadZones(True)
        call_vtk_checked(reader.UpdateInformation)
        for name in map(reader.GetPatchArrayName, range(reader.GetNumberOfPatchArrays())):
            match = re.fullmatch(r"(?:/(.*)/)?(?:internalMesh|patch/(?!procBoundary).*)", name)
            reader.SetPatchArrayStatus(name, int(match is not None and (match[1] or "") in self.regions))
        reader.DisableAllCellArrays()
        reader.DisableAllPointArrays()
        return reader

    def _add_fields(
        self, blocks: Sequence[Block], region: str, poly_mesh: PolyMesh, time: float | None
    ) -> list[Block]:
        internal = next(block for block in blocks if block.label == "internalMesh")
        volume = internal.mesh
        surfaces = {block.label: block.mesh for block in blocks if block.name[-2:-1] == ("boundary",)}
        is_initial = time is None or is_initial_state(self.steps[time], self.controls)
        for file in find_field_files(self.steps[time] / region) if time is not None else ():
            try:
                values, patch_values = read_field(file, self.case_directory, poly_mesh, volume, surfaces)
            except FILE_ERRORS as error:
                if is_initial:
                    continue
                name = file.path.relative_to(self.case_directory).as_posix()
                if time == max(self.steps) and not read_tail(file.path).rstrip().endswith(_FIELD_FILE_ENDING):
                    raise UnsolvedCaseError(
                        f"{self.case_directory}: {name} of the last time step ends early; if the solver was "
                        "killed, delete that time directory and continue the run"
                    ) from error
                raise ValueError(f"in {name}: {error}") from error
            for mesh, array in (
                (volume, values),
                *zip(surfaces.values(), patch_values.values(), strict=True),
            ):
                (mesh.point_fields if file.is_on_points else mesh.cell_fields)[file.name] = array
                if file.component_names:
                    mesh.component_names[file.name] = file.component_names
        result = []
        for block in blocks:
            if block is internal:
                block = Block(block.name[:-1] or block.name, volume)  # named after its region
            elif block.name[-2:-1] == ("cellZones",):
                block = replace(block, mesh=_extract_cells(volume, poly_mesh.cell_zones[block.label]))
            elif block.name[-2:-1] == ("boundary",):
                patch = poly_mesh.patches[block.label]
                # OpenFOAM also puts a patch in a group named after its type, such as `wall`.
                aliases = [name for name in patch.groups if name not in (patch.type, *poly_mesh.patches)]
                block = replace(block, aliases=tuple(aliases))
            result.append(
                replace(block, mesh=replace(block.mesh, solver_status="unsolved")) if is_initial else block
            )
        return result


def _extract_cells(volume: Mesh, indices: np.ndarray) -> Mesh:
    cells = take_cells(volume.cells, indices)
    fields = {name: values[indices] for name, values in volume.cell_fields.items()}
    return take_points(replace(volume, cells=cells, cell_fields=fields), np.unique(cells.connectivity))
