"""XDMF, as FEniCS, meshio and ParaView write it."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import h5py
import numpy as np
from vtkmodules.vtkIOXdmf2 import vtkXdmfReader

from gnocli.meshes.io.blocks import Block, OpenedFile, deduplicate_point_arrays
from gnocli.meshes.io.component_orders import FULL_TENSOR_NAMES
from gnocli.meshes.io.truncation import create_unsupported_error
from gnocli.meshes.io.vtk_conversion import extract_vtk_blocks
from gnocli.meshes.io.vtk_pipeline import open_pipeline

# The XDMF library stops reading text at the first of these, so sentinel values replace them.
_SENTINELS = {"nan": 1.25 * 2.0**127, "inf": 1.5 * 2.0**127, "-inf": -1.5 * 2.0**127}


def open_xdmf(path: Path) -> OpenedFile:
    root = ElementTree.parse(path).getroot()
    _check_features(root, path)
    _number_untimed_steps(root)
    has_sentinels = _check_inline_values(root)
    _declare_array_types(root, path.absolute().parent)
    text = ElementTree.tostring(root, encoding="unicode")
    component_names = {  # VTK expands a Tensor6 to nine components
        attribute.get("Name", ""): FULL_TENSOR_NAMES
        for attribute in root.iter("Attribute")
        if attribute.get("AttributeType", attribute.get("Type")) in ("Tensor", "Tensor6")
    }

    def convert_output(output: Any) -> list[Block]:
        blocks = _merge_grids(output, path)
        for block in blocks:
            for name, values in (*block.mesh.point_fields.items(), *block.mesh.cell_fields.items()):
                if name in component_names and values.shape[1:] == (9,):
                    block.mesh.component_names[name] = component_names[name]
                for word, sentinel in (
                    _SENTINELS.items() if has_sentinels and values.dtype.kind == "f" else ()
                ):
                    values[values == sentinel] = float(word)
        return blocks

    def open_reader() -> OpenedFile:
        reader = vtkXdmfReader()
        reader.SetReadFromInputString(True)
        reader.SetInputString(text)
        return open_pipeline(reader, convert_output, path)

    opened_file = open_reader()
    if len(opened_file.times) < 2 or len(root.findall("Domain/Grid")) < 2:
        return opened_file
    # Where grids share a mesh, a reused reader returns an earlier step's fields for the static grid.
    return OpenedFile(opened_file.times, lambda step: open_reader().load_blocks(step))


def _check_features(root: ElementTree.Element, path: Path) -> None:
    """Refuse what VTK would skip silently."""
    if len(root.findall("Domain[Grid]")) > 1:
        raise create_unsupported_error(path, "it has grids in several domains")
    for attribute in root.iter("Attribute"):
        if attribute.get("ItemType") == "FiniteElementFunction":
            raise create_unsupported_error(
                path, "it is a FEniCS checkpoint, with coefficients in place of values"
            )
    for collection in root.iterfind(".//Grid[@CollectionType='Temporal']"):
        times = [time.get("Value") for time in collection.iterfind("Grid/Time[@Value]")]
        if times and times.count(times[-1]) > 1:
            raise create_unsupported_error(path, f"several of its steps have the time {times[-1]}")
    for attribute in root.iterfind(".//Grid/Attribute"):
        if (center := attribute.get("Center", "")) in ("Face", "Edge"):
            raise create_unsupported_error(path, f'the field {attribute.get("Name")} has Center="{center}"')


def _number_untimed_steps(root: ElementTree.Element) -> None:
    for collection in root.iterfind(".//Grid[@CollectionType='Temporal']"):
        if collection.find(".//Time") is None:
            for index, grid in enumerate(collection.findall("Grid")):
                ElementTree.SubElement(grid, "Time", Value=str(index))


def _check_inline_values(root: ElementTree.Element) -> bool:
    """Require as many values as declared, and return whether any became one of _SENTINELS."""
    has_sentinels = False
    for item in root.iterfind(".//Attribute/DataItem[@Dimensions]"):
        if item.get("Format", "XML") != "XML" or len(item) or item.get("Reference"):
            continue
        words = (item.text or "").split()
        if len(words) < math.prod(map(int, item.attrib["Dimensions"].split())):
            raise ValueError("a DataItem has fewer values than its Dimensions declare")
        if "n" in (item.text or "").lower():
            item.text = " ".join(str(_SENTINELS.get(str(float(word)), word)) for word in words)
            has_sentinels = True
    return has_sentinels


def _declare_array_types(root: ElementTree.Element, directory: Path) -> None:
    """Declare each array's stored type. FEniCS omits it, and VTK then rounds doubles to single precision."""
    items_by_file: dict[Path, list[tuple[ElementTree.Element, str]]] = {}
    for item in root.iter("DataItem"):
        if item.get("Format") == "HDF":
            name, _, key = (item.text or "").strip().rpartition(":")
            items_by_file.setdefault(directory / name, []).append((item, key))
        elif item.get("Format") == "Binary":
            item.text = str(directory / (item.text or "").strip())
        elif item.get("NumberType", item.get("DataType", "Float")) == "Float":
            item.set("Precision", item.get("Precision", "8"))
    for hdf5_path, items in items_by_file.items():
        with h5py.File(hdf5_path) as file:
            for item, key in items:
                dtype = file[key].dtype
                item.text = f"{hdf5_path}:{key}"
                item.attrib.pop("DataType", None)
                item.set("NumberType", "Float" if dtype.kind == "f" else "Int")
                item.set("Precision", "4" if dtype == np.float32 or dtype == np.int32 else "8")
    for element in root.iterfind(".//{*}include"):
        if href := element.get("href"):
            element.set("href", (directory / href).as_uri())


def _merge_grids(output: Any, path: Path) -> list[Block]:
    """Writers repeat one mesh as a grid for each function, and as a grid with no fields."""
    merged_blocks: list[Block] = []
    for block in deduplicate_point_arrays(extract_vtk_blocks(output)):
        mesh = block.mesh
        for index, merged_mesh in enumerate(merged.mesh for merged in merged_blocks):
            if merged_mesh.points is mesh.points and np.array_equal(
                merged_mesh.cells.connectivity, mesh.cells.connectivity
            ):
                for merged_fields, new_fields in (
                    (merged_mesh.point_fields, mesh.point_fields),
                    (merged_mesh.cell_fields, mesh.cell_fields),
                ):
                    for name in merged_fields.keys() & new_fields.keys():
                        if not np.array_equal(merged_fields[name], new_fields[name], equal_nan=True):
                            raise create_unsupported_error(path, f"two grids give different values of {name}")
                point_fields = merged_mesh.point_fields | mesh.point_fields
                cell_fields = merged_mesh.cell_fields | mesh.cell_fields
                merged_blocks[index] = replace(
                    merged_blocks[index],
                    mesh=replace(merged_mesh, point_fields=point_fields, cell_fields=cell_fields),
                )
                break
        else:
            merged_blocks.append(block)
    return merged_blocks
