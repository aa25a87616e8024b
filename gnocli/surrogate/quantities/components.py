"""The scalar that a quantity takes from a field: one component, a magnitude or a tensor invariant."""

# R rows, T times, K components

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from gnocli.data import tensors
from gnocli.data.encoding import Encoding
from gnocli.data.loading import LoadedCase
from gnocli.data.variables import Variable
from gnocli.errors import InputError, join_names, match_groups, match_name, suggest_name
from gnocli.recipe.quantities import Quantity
from gnocli.surrogate.quantities.domains import Domain

Fields = Mapping[str, np.ndarray]  # [R, T, K]
Selector = Callable[[np.ndarray], np.ndarray]  # [R, T, K] to [R, T]

_PRINCIPAL_INDICES = {"min_principal": 0, "mid_principal": 1, "max_principal": 2}
_INVARIANTS = ("von_mises", "mises", *_PRINCIPAL_INDICES)
NONLINEAR_COMPONENTS = ("magnitude", *_INVARIANTS)
_SUM_HINT = "For a total over several parts, define a quantity on each, and add them with `expression: A + B`"


@dataclass(frozen=True)
class Operand:
    """One output, or separate outputs that are the components of one vector or tensor."""

    name: str
    variables: tuple[Variable, ...]
    component_names: tuple[str, ...]
    axes: tuple[str, ...]  # of each component; empty unless they are a vector or a tensor

    @property
    def component_count(self) -> int:
        return sum(variable.component_count for variable in self.variables)

    @property
    def location(self) -> str:
        return self.variables[0].source

    @property
    def rank(self) -> int:
        return len(self.axes[0]) if self.axes else 0

    def stack_values(self, fields: Fields) -> np.ndarray:
        parts = [fields[variable.name] for variable in self.variables]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)

    def project_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Return the columns of `vectors` [R, 3] that belong to this vector's components."""
        return vectors[:, ["xyz".index(axis) for axis in self.axes]]


def find_operand(name: str, encoding: Encoding, component_order: str | None = None) -> Operand:
    """Return the output with this name, or else the outputs with this stem: S for S11, S22 and so on."""
    outputs = {variable.name: variable for variable, _ in encoding.outputs}
    scalars = [variable for variable in outputs.values() if variable.component_count == 1]
    groups = {group.stem: group for group in tensors.group_components([scalar.name for scalar in scalars])}
    if output_name := match_name(name, outputs):
        variables: tuple[Variable, ...] = (outputs[output_name],)
        names = variables[0].component_names
        axes = tensors.get_component_axes(names, variables[0].component_count) or ()
    elif stem := match_name(name, groups):
        variables = tuple(scalars[index] for index in groups[stem].indices)
        names = tuple(variable.name for variable in variables)
        axes = groups[stem].axes
    elif qualified := [key for key in (*outputs, *groups) if match_name(name, [key.rpartition("/")[2]])]:
        raise InputError(
            f'"{name}" is not in data.outputs, which has {join_names(qualified)}; name the field with its '
            f"part. {_SUM_HINT}"
        )
    else:
        raise InputError(f'"{name}" is not in data.outputs; {suggest_name(name, [*outputs, *groups])}')
    if len({variable.source for variable in variables}) > 1:
        raise InputError(f"{', '.join(names)} must be all on points or all on cells")
    operand = Operand(name, variables, names, tuple(component_order.split()) if component_order else axes)
    if operand.axes and len(operand.axes) != operand.component_count:
        raise InputError(f'"{name}" has {operand.component_count} components; list each in `component_order`')
    return operand


def find_quantity_part(quantity: Quantity, encoding: Encoding) -> str:
    """Return the part that has the quantity's fields; "" for the main mesh, or if it reads no field."""
    parts = {name: find_operand(name, encoding).variables[0].part for name in quantity.fields}
    if len(set(parts.values())) > 1:
        locations = [f'"{name}" is on {part or "the main mesh"}' for name, part in parts.items()]
        raise InputError(
            f"{' and '.join(locations)}; name fields of one part, and list each in data.outputs as "
            f"PATCH/FIELD. {_SUM_HINT}"
        )
    part = next(iter(parts.values()), "")
    part_names = encoding.read_options.part_names
    other_parts = [
        name for group in quantity.groups for name in match_groups(group, part_names) if name != part
    ]
    if part and other_parts:
        raise InputError(
            f'"{quantity.fields[0]}" is only on {part}, and `over` selects {join_names(other_parts)}. '
            f"{_SUM_HINT}"
        )
    return part


def check_complete(operand: Operand, case: LoadedCase | None) -> None:
    """Raise an InputError if the case has a nonzero component of `operand` that is not an output."""
    if case is None or operand.component_names != tuple(variable.name for variable in operand.variables):
        return
    names = [*{**case.mesh.point_fields, **case.mesh.cell_fields}]
    for group in tensors.group_components(names):
        members = [names[index] for index in group.indices]
        if operand.variables[0].name in members:
            for name, axes in zip(members, group.axes, strict=True):
                values = case.steps[-1].cell_fields.get(name, case.steps[-1].point_fields.get(name, 0))
                if tensors.find_axes_index(operand.axes, axes) is None and np.any(values):
                    raise InputError(
                        f'"{operand.name}" also has the component "{name}"; add it to data.outputs'
                    )


def build_selector(quantity: Quantity, operand: Operand, domain: Domain) -> Selector:
    component = quantity.component
    if component in NONLINEAR_COMPONENTS:
        check_complete(operand, domain.case)
        if operand.rank == 2:
            return _build_invariant(quantity, operand, domain.dim)
        if component == "magnitude":
            return compute_norm
        raise InputError(
            f'`component: {component}` needs a tensor, and the components of "{operand.name}" are not named '
            "as those of one; name the tensor, or give their order, as in `component_order: xx yy zz xy`"
        )
    index = _find_component_index(component, operand)
    return lambda values: values[:, :, index]


def compute_norm(values: np.ndarray) -> np.ndarray:
    return np.linalg.norm(values, axis=2)


def _find_component_index(component: str | None, operand: Operand) -> int:
    component_count = operand.component_count
    if component is None and component_count == 1:
        return 0
    choices = {
        name.casefold(): index
        for names in (
            operand.component_names[:component_count],
            operand.axes,
            map(str, range(component_count)),
        )
        for index, name in enumerate(names)
    }
    if component in choices:
        return choices[component]
    parsed = tensors.parse_component_name(component or "")
    # A single digit is an index, and a word such as "max" merely ends like a component.
    axes = tensors.convert_axes(parsed[1]) if parsed and (len(parsed[1]) == 2 or len(parsed[0]) == 1) else ""
    if (index := tensors.find_axes_index(operand.axes, axes)) is not None:
        return index
    derived = ["magnitude", *(name for name in _INVARIANTS if operand.rank == 2 and name != "mises")]
    raise InputError(
        f'"{operand.name}" has {component_count} components; set `component`: '
        f"{', '.join([*derived, *choices])}"
    )


def _build_invariant(quantity: Quantity, operand: Operand, mesh_dimension: int) -> Selector:
    groups = tensors.group_components(operand.component_names)
    prefix = f"{operand.variables[0].part.lower()}/"
    stems = [name.lower().removeprefix(prefix) for name in (operand.name, *(group.stem for group in groups))]
    is_strain = quantity.shear_strain is not None or tensors.is_strain(*stems)
    expansion = tensors.build_expansion(operand.axes)
    _check_tensor_components(operand, expansion, mesh_dimension, is_strain)
    if is_strain and not quantity.shear_strain and not tensors.has_tensor_shear(operand.axes, *stems):
        raise InputError(
            f'"{operand.name}" is named like a strain, whose shear components depend on the solver; add '
            "`shear_strain: engineering` if they are twice the tensor's, as in Abaqus and Ansys, or else "
            "`shear_strain: tensor`"
        )
    if quantity.shear_strain == "engineering":
        expansion *= [1 if axes[0] == axes[1] else 0.5 for axes in operand.axes]

    def compute_invariant(values: np.ndarray) -> np.ndarray:
        full = (values @ expansion.T).reshape(*values.shape[:2], 3, 3)
        if quantity.component == "magnitude":
            return np.linalg.norm(full, axis=(2, 3))
        symmetric = (full + full.swapaxes(2, 3)) / 2
        if quantity.component in _PRINCIPAL_INDICES:
            return np.linalg.eigvalsh(symmetric)[:, :, _PRINCIPAL_INDICES[quantity.component]]
        deviator = symmetric - np.einsum("rtii,jk->rtjk", symmetric, np.eye(3) / 3)
        return np.sqrt(2 / 3 if is_strain else 3 / 2) * np.linalg.norm(deviator, axis=(2, 3))

    return compute_invariant


def _check_tensor_components(
    operand: Operand, expansion: np.ndarray, dimension: int, is_strain: bool
) -> None:
    """Only a plane or a shell may omit components, which are then zero: those of plane stress."""
    is_stored = expansion.any(axis=1).reshape(3, 3)
    plane = max(([0, 1], [0, 2], [1, 2]), key=lambda axes: is_stored[np.ix_(axes, axes)].sum())
    is_required = np.full((3, 3), dimension == 3)
    is_required[np.ix_(plane, plane)] = True
    if is_strain:  # in plane stress the strain across the plane is not zero
        np.fill_diagonal(is_required, True)
    if missing := [tensors.FULL_TENSOR[index] for index in np.flatnonzero(np.triu(is_required & ~is_stored))]:
        raise InputError(
            f'the tensor "{operand.name}" lacks the components {" ".join(missing)}; export them, '
            "and add them to data.outputs"
        )
