"""Inference of each input's and output's transform: from data.turns, its names, or its component count."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gnocli.data import tensors
from gnocli.data.dataset import CaseRecord
from gnocli.data.field_transforms import FieldTransform, Isometry
from gnocli.data.variables import Variable, find_field, get_field_values
from gnocli.errors import InputError, match_name, suggest_name
from gnocli.recipe.symmetries import ENGINEERING, PSEUDO


def infer_field_transforms(
    rules: Mapping[str, str],
    variables: Sequence[Variable],
    records: Sequence[CaseRecord],
    axes: Sequence[int],
    isometries: Sequence[Isometry],
) -> list[FieldTransform]:
    """Return the transform of every variable. `rules` is data.turns; the meshes extend along `axes`."""
    by_name = {variable.name: variable for variable in variables}
    remaining = dict(by_name)
    transforms = []
    for key, rule in rules.items():
        members = []
        for rule_name in [key] if match_name(key, by_name) else key.split(","):
            if (name := match_name(rule_name, remaining)) is None:
                raise InputError(
                    f'data.turns: "{rule_name.strip()}" is no input or output, or has two rules; '
                    f"{suggest_name(rule_name.strip(), remaining)}"
                )
            if rule != "scalar" and _holds_text(name, records):
                raise InputError(
                    f'data.turns: "{name}" holds text, which cannot be transformed; give it as numbers'
                )
            members.append(remaining.pop(name))
        if len({member.source for member in members}) > 1:
            raise InputError(f'data.turns: "{key}" must be all on points, all on cells or all in the table')
        transforms.append(_apply_rule(members, rule, axes))
    for source in ("table", "points", "cells"):
        scalars = [
            variable
            for variable in remaining.values()
            if variable.source == source and variable.component_count == 1
        ]
        scalars = [variable for variable in scalars if not _holds_text(variable.name, records)]
        for group in tensors.group_components([variable.name for variable in scalars]):
            members = [scalars[index] for index in group.indices]
            if transform := _infer_separate_components(members, group, isometries):
                transforms.append(transform)
                remaining = {
                    name: variable for name, variable in remaining.items() if variable not in members
                }
    for variable in remaining.values():
        transforms += _infer_field(variable, records, axes, isometries)
    return transforms


def _holds_text(name: str, records: Sequence[CaseRecord]) -> bool:
    return any(isinstance(record.parameters.get(name), str) for record in records)


def _has_named_components(variable: Variable) -> bool:
    names = variable.component_names
    return len(names) == variable.component_count and not tensors.has_generic_names(names)


def _apply_rule(variables: Sequence[Variable], rule: str, axes: Sequence[int]) -> FieldTransform:
    component_count = sum(variable.component_count for variable in variables)
    kind = rule.removeprefix(PSEUDO).removeprefix(ENGINEERING)
    vectors = {len(axes): tuple("xyz"[axis] for axis in axes), 3: tuple("xyz")}
    defaults = {
        "scalar": (),
        "vector": vectors.get(component_count, ()),
        "tensor": tensors.VTK_TENSORS.get(component_count, ()),
    }
    components = defaults.get(kind, tuple(kind.split()))
    names = variables[0].component_names if len(variables) == 1 else [variable.name for variable in variables]
    if (
        kind in ("vector", "tensor")
        and len(names) == component_count
        and not tensors.has_generic_names(names)
    ):
        named_axes = tensors.get_component_axes(names, component_count)
        if named_axes and len(named_axes[0]) == (1 if kind == "vector" else 2):
            # Digits and u, v, w index the mesh's axes, which for a plane mesh need not be x and y.
            components = (
                components if kind == "vector" and named_axes == ("x", "y") and components else named_axes
            )
    if kind != "scalar" and len(components) != component_count:
        raise _build_ambiguity_error(
            variables, f'has {component_count} components, which do not fit "{rule}"'
        )
    return FieldTransform(tuple(variables), components, rule.startswith(PSEUDO), rule.startswith(ENGINEERING))


def _infer_separate_components(
    variables: Sequence[Variable], group: tensors.ComponentGroup, isometries: Sequence[Isometry]
) -> FieldTransform | None:
    """Return None for scalars. The name alone does not distinguish force_x from a length Lx or hole_x."""
    transform = FieldTransform(
        tuple(variables), group.axes, not group.is_tensor and tensors.is_axial(group.stem)
    )
    if _are_certain_components(variables, group):
        _check_shear_convention(transform, [group.stem], isometries)
        return transform
    is_vector_name = tensors.is_polar(group.stem) and group.stem != "d"
    if variables[0].source == "table" and group.is_numbered and not is_vector_name:
        return None  # numbered design parameters, such as t1 and t2
    indices = ["xyz".index(axis) for axis in set("".join(group.axes))]
    if all(np.allclose(isometry.matrix[indices], np.eye(3)[indices]) for isometry in isometries):
        return None
    raise InputError(
        f"data.symmetries: {', '.join(variable.name for variable in variables)} may be components, which the "
        f"symmetries "
        f'change; add "{transform}" to data.turns if so, or give the rule scalar if they keep their values'
    )


def _are_certain_components(variables: Sequence[Variable], group: tensors.ComponentGroup) -> bool:
    is_field = variables[0].source != "table"
    if group.is_tensor:
        is_strain = is_field and tensors.is_strain(group.stem)
        return tensors.is_stress(group.stem) or is_strain or (is_field and not group.is_numbered)
    if not group.stem:  # u and v are a velocity, and x and y a position
        return is_field and variables[group.axes.index(min(group.axes))].name.lower() == "u"
    if not tensors.is_polar(group.stem) and not tensors.is_axial(group.stem):
        return False
    if group.is_numbered:  # Abaqus's U1 and U2, but not velocity_1 and velocity_2 of two phases
        return is_field and (len(group.stem) <= 3 or len(variables) == 3)
    return is_field or group.stem != "d"  # the parameter dx is as often a size as a displacement


def _infer_field(
    variable: Variable, records: Sequence[CaseRecord], axes: Sequence[int], isometries: Sequence[Isometry]
) -> list[FieldTransform]:
    component_count = variable.component_count
    names = variable.component_names if _has_named_components(variable) else ()
    if component_count == 1 or (
        component_count <= 3 and tensors.are_principal_values(names or [variable.name])
    ):
        return [FieldTransform((variable,), ())]
    groups = tensors.group_components(names)
    if sum(len(group.indices) for group in groups) < len(names):
        raise _build_ambiguity_error([variable], f"has the components {' '.join(names)}")
    stems = [variable.name, *(group.stem for group in groups)]
    if len(groups) > 1:  # such as the displacements and rotations of a shell
        if not all(tensors.is_polar(group.stem) or tensors.is_axial(group.stem) for group in groups):
            raise _build_ambiguity_error([variable], f"has the components {' '.join(names)}")
        return [
            FieldTransform((variable,), group.axes, tensors.is_axial(group.stem), columns=group.indices)
            for group in groups
        ]
    if groups[0].is_tensor if groups else component_count in tensors.VTK_TENSORS:
        transform = _apply_rule([variable], "tensor", axes)
        _check_shear_convention(transform, stems, isometries)
        return [transform]
    if component_count not in (3, len(axes)) and not groups:
        raise _build_ambiguity_error([variable], f"has {component_count} components")
    if any(map(tensors.is_axial, stems)):
        return [_apply_rule([variable], f"{PSEUDO}vector", axes)]
    transform = _apply_rule([variable], "vector", axes)
    normal_indices = [
        index for index, name in enumerate(transform.components) if "xyz".index(name) not in axes
    ]
    for record in records if normal_indices and not (groups and tensors.is_polar(variable.name)) else ():
        step = next(step for step in record.case.steps[::-1] if find_field(step, variable.name))
        max_magnitudes = np.abs(get_field_values(step, variable)[1]).max(0)
        if (
            max_magnitudes[normal_indices].max() > 1e-6 * max_magnitudes.max()
        ):  # non-zero for vorticity, and for a plane stress (xx, yy, xy)
            raise _build_ambiguity_error(
                [variable], "has a component across the mesh, so it may not be a polar vector"
            )
    return [transform]


def _check_shear_convention(
    transform: FieldTransform, stems: Sequence[str], isometries: Sequence[Isometry]
) -> None:
    """Reject a strain of unknown convention if an isometry mixes its shear and normal components."""
    components = transform.components
    if (
        len(components[0]) == 1
        or not tensors.is_strain(*stems)
        or tensors.has_tensor_shear(components, *stems)
    ):
        return
    engineering = replace(transform, has_engineering_shear=True)
    if not all(
        np.allclose(transform.compute_matrix(isometry), engineering.compute_matrix(isometry))
        for isometry in isometries
    ):
        raise InputError(
            f'data.symmetries: a strain transforms according to its shear convention; add "{engineering}" to '
            f'data.turns if its shear is twice the tensor\'s, as in Abaqus and Ansys, or else "{transform}"'
        )


def _build_ambiguity_error(variables: Sequence[Variable], cause: str) -> InputError:
    return InputError(
        f'data.symmetries: "{", ".join(variable.name for variable in variables)}" {cause}; give its rule in '
        f'data.turns: vector, pseudo-vector, scalar, or its components, such as "xx yy xy"'
    )
