"""The table of file formats. A reader's module, and its library, are imported when a file needs them.

To add a format, write `formats/NAME.py` with a function that takes a path and returns an `OpenedFile`, and
add one line to `_FORMATS_BY_SUFFIXES`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any


@dataclass(frozen=True)
class Format:
    """Everything that gno knows about a file suffix.

    Attributes:
        reader: "module:function" in `formats/`. The function takes the path and `arguments`, and returns an
            `OpenedFile`. It raises `InputError` for an unsupported feature, and anything else for damage.
        arguments: Further positional arguments of `reader`.
        mesh_only: The file is usually a solver's input, so it is not a case where a result accompanies it.
        probe: "module:function" for a suffix that unrelated files use too. The function takes the path and
            returns whether the file may be a mesh. Such files are cases only where no other file is.
        signature: "module:function" that takes the path and returns whether the file has this format. A
            search for cases ignores the other files with its suffix.
        isolated: The reader can crash, hang or print, so it always runs in a worker process, with a timeout.
        collection: The file lists other files, which are then not cases themselves.
        leaks_handles: The reader leaves its files open, so its worker process is restarted periodically.
        named_arrays: The file holds arrays in any layout, so its functions also take an `ArrayLayout`.
        parameters: "module:function". The function takes the path, and returns the case's scalars by name.
        empty_is_unsolved: The solver creates the file before it solves, so an empty file is not damaged.
    """

    reader: str
    arguments: tuple[str, ...] = ()
    mesh_only: bool = False
    probe: str | None = None
    signature: str | None = None
    isolated: bool = False
    collection: bool = False
    leaks_handles: bool = False
    empty_is_unsolved: bool = False
    named_arrays: bool = False
    parameters: str | None = None


OPENFOAM = Format("openfoam:open_openfoam", isolated=True)
_ARRAYS = Format("arrays:open_arrays", named_arrays=True, parameters="arrays:read_parameters")
_MESHIO_READER = "meshio_generic:open_meshio"

_FORMATS_BY_SUFFIXES = {
    ".vtu .vts .vtr .vti": Format("vtk_xml:open_vtk_xml"),
    ".vtp": Format("vtk_xml:open_vtk_xml", isolated=True),
    ".pvts .pvtr .pvti": Format("vtk_xml:open_vtk_xml", collection=True),
    ".pvtu .vtm .vtmb .vtpd .vtpc": Format("vtk_collections:open_blocks", collection=True),
    ".pvtp": Format("vtk_collections:open_blocks", collection=True, isolated=True),
    ".pvd .series": Format("vtk_collections:open_series", collection=True),
    ".vtk": Format("vtk_legacy:open_vtk_legacy", isolated=True),
    ".vtkhdf .hdf": Format("vtkhdf:open_vtkhdf", isolated=True),
    ".stl": Format("stl:open_stl", mesh_only=True),
    ".ply": Format("ply:open_ply", mesh_only=True, isolated=True),
    ".foam .openfoam": OPENFOAM,
    ".e .exo .ex2 .exii": Format("exodus:open_exodus", isolated=True),
    ".g .gen": Format("exodus:open_exodus", mesh_only=True, isolated=True),
    ".case .encas": Format("ensight:open_ensight", isolated=True),
    ".xdmf .xmf": Format("xdmf:open_xdmf", isolated=True),
    ".cgns": Format("cgns:open_cgns", isolated=True, parameters="cgns_tree:read_global_scalars"),
    ".cas": Format("fluent:open_fluent", isolated=True),
    ".cas.h5": Format("fluent_cff:open_fluent_cff", isolated=True, leaks_handles=True),
    ".frd": Format("frd:open_frd", isolated=True, empty_is_unsolved=True),
    ".csv .tsv .txt .dat .prof .xls .xlsx": Format(
        "point_cloud:open_point_cloud", probe="point_cloud:may_be_point_cloud"
    ),
    ".d3plot": Format("d3plot:open_d3plot", empty_is_unsolved=True),
    ".k .key .dyn": Format("lsdyna_deck:open_lsdyna_deck", mesh_only=True),
    ".npz": _ARRAYS,
    ".h5 .hdf5": replace(_ARRAYS, isolated=True),
    ".msh": Format("gmsh:open_msh", mesh_only=True),
    ".inp": Format("abaqus:open_abaqus", mesh_only=True),
    ".rst .rth .rmg": Format(
        "ansys_result:open_ansys_result", signature="ansys_result:is_ansys_result", isolated=True
    ),
    ".cdb": Format(
        "ansys_archive:open_ansys_archive", signature="ansys_archive:is_ansys_archive", mesh_only=True
    ),
    ".fil .fin": Format("abaqus_result:open_abaqus_result", signature="abaqus_result:is_abaqus_result"),
    ".su2": Format("su2:open_su2", mesh_only=True),
    ".bdf .nas .fem": Format("nastran:open_nastran", mesh_only=True),
    ".op2": Format("op2:open_op2", isolated=True, empty_is_unsolved=True),
    ".med .mmed": Format("med:open_med", mesh_only=True, isolated=True),
    ".rmed": Format("med:open_med", isolated=True),
    ".obj": Format("obj:open_obj", mesh_only=True),
    ".tec": Format("tecplot:open_tecplot"),
    ".plt": Format("tecplot:open_tecplot", probe="tecplot:may_be_tecplot"),
    ".mdpa": Format("kratos:open_kratos", mesh_only=True),
    ".xml": Format("dolfin:open_dolfin", probe="dolfin:may_be_dolfin"),
    ".f3grid": Format("flac3d:open_flac3d", mesh_only=True),
    ".mesh .meshb": Format("medit:open_medit", mesh_only=True),
    ".post .post.gz .dato .dato.gz": Format("permas:open_permas"),
    ".vol .vol.gz": Format(_MESHIO_READER, ("netgen",), mesh_only=True),
    ".off": Format(_MESHIO_READER, ("off",), mesh_only=True, isolated=True),
    ".avs": Format(_MESHIO_READER, ("avsucd",)),
    ".h5m": Format(_MESHIO_READER, ("h5m",), isolated=True),
    ".hmf": Format(_MESHIO_READER, ("hmf",), isolated=True),
    ".ele": Format(_MESHIO_READER, ("tetgen",), mesh_only=True),
    ".ugrid": Format(_MESHIO_READER, ("ugrid",), mesh_only=True),
    ".wkt": Format(_MESHIO_READER, ("wkt",), isolated=True),
}
FORMATS = {
    suffix: file_format
    for suffixes, file_format in _FORMATS_BY_SUFFIXES.items()
    for suffix in suffixes.split()
}
GRAPH_SUFFIX = ".gnograph"
_D3PLOT_NAME = re.compile(r"(?:^|\.)d3plot(\d*)$", re.I)

# What to do with a file that has no reader
_ADVICE_BY_SUFFIXES = {
    ".odb .sim": (
        "convert Abaqus results to .vtu, for example with odb2vtk, "
        "or request a .fil with *NODE FILE and *EL FILE"
    ),
    ".db .mechdb .wbpj": "give the Ansys result file (file.rst), or a mesh that CDWRITE,DB wrote (.cdb)",
    ".res .trn .def": "export CGNS or EnSight from CFX",
    ".xdb": "solve it with PARAM,POST,-1, which writes an .op2 file",
    ".szplt": "in Tecplot 360, choose File > Write Data and the current Tecplot Binary Data Writer (.plt)",
    ".rpt": "in Abaqus/CAE, write the field output report in CSV format, which has the coordinates",
    ".d3plot01": "give the first file of the family, whose name has no number",
    ".ccm": "export CGNS or EnSight from STAR-CCM+",
    ".mph .mphbin .mphtxt": "export .vtu from COMSOL",
    ".cas.gz .dat.gz": "unpack it first",
    ".dat.h5": "give the matching .cas.h5 file",
    ".msh.h5": "export CGNS or EnSight from Fluent",
    ".npz .h5 .hdf5": "name its coordinates in data.arrays.points, or give the .xdmf file that describes it",
    ".node": "give the matching .ele file",
    ".step .stp .iges .igs .brep": "it is a CAD model; mesh it first",
    GRAPH_SUFFIX: "it is a graph file; give the mesh that it was built from",
}
ADVICE = {suffix: advice for suffixes, advice in _ADVICE_BY_SUFFIXES.items() for suffix in suffixes.split()}


def get_suffix(path: Path) -> str:
    """Return the suffix in lower case, with both parts of a double suffix such as .cas.h5.

    LS-DYNA's `d3plot` is all suffix, and every numbered file of its family has the suffix .d3plot01.
    """
    if match := _D3PLOT_NAME.search(path.name):
        return ".d3plot01" if match[1] else ".d3plot"
    double_suffix = "".join(path.suffixes[-2:]).lower()
    return double_suffix if double_suffix in FORMATS or double_suffix in ADVICE else path.suffix.lower()


def get_format(path: Path) -> Format | None:
    """Return the format for the suffix of `path`, or None if it has no reader."""
    return FORMATS.get(get_suffix(path))


def import_function(reference: str) -> Callable[..., Any]:
    """Return the function that a format's `reader` or `probe` names."""
    return resolve_name(f"gnocli.meshes.io.formats.{reference}")


def is_openfoam_case(directory: Path) -> bool:
    markers = ("constant/polyMesh", "processor0/constant/polyMesh", "constant/regionProperties")
    return any((directory / marker).exists() for marker in markers)
