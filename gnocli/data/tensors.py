"""Parsing of solvers' names for the components of vectors and tensors."""

# K components

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gnocli.errors import InputError

FULL_TENSOR = ("xx", "xy", "xz", "yx", "yy", "yz", "zx", "zy", "zz")
VTK_TENSORS = {6: ("xx", "yy", "zz", "xy", "yz", "xz"), 9: FULL_TENSOR}

_AXIS_TRANSLATION = str.maketrans("123uvw", "xyzxyz")
_UNIT = re.compile(r"\s*(\[.*\]|\(.*\))$")
# Each pattern captures a stem and the axes. The first that matches a name decides.
_COMPONENT_NAMES = [
    re.compile(pattern)
    for pattern in (
        r"(?P<stem>.+?)\s*[(\[](?P<axes>[xyzXYZ]{1,2})[)\]]",  # U(X)
        r"(?P<axes>[xyzXYZ]{1,2})[ _.-](?P<stem>.{3,})",  # x-velocity
        r"(?P<stem>.*(?i:flux|ity))(?P<axes>[xyzXYZ])",  # fluxy, VELOCITYX
        r"(?P<stem>.*?)[ _.:-]*(?P<axes>[xyz]{2}|[XYZ]{2})",  # SXX, sigma_xy
        r"(?P<stem>(.*\D)?)(?P<axes>[123]{1,2})",  # S13, U2
        r"(?P<stem>.*?)[ _.:-]*(?P<axes>[xyzXYZ])",  # Ux, force_y, VelocityZ
        r"(?P<stem>(.*[ _.:-])?)(?P<axes>[uvwUVW])",  # SV_U, Velocity v
    )
]
_INDEXED_NAME = re.compile(r"(?P<stem>.*?)[ _.:\[]*(?P<index>\d)\]?")  # U:0, as ParaView exports it
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PRINCIPAL_VALUE = re.compile(r"princ|prin_|eigenval|^(ps|sp|ep|s|sig|sigma)_?[123]$", re.I)
_AXIAL = re.compile(r"vorticity|rotation|moment(?!um)|torque|curl|angular|^(ur|rm|dr|rot|vort)$")
_POLAR = re.compile(
    r"(velocity|vel|displacement|disp|force|traction|momentum|acceleration|gravity|flux)$"
    r"|shear.?(stress)?$|^(u|v|f|d|rf|cf|sv|hfl|depl)$"
)
_STRESS = re.compile(r"stress|sigm|tau|^(s|si|sig)$")
_STRAIN = re.compile(r"strain|epsi|defo|^(e|le|ne|pe|ee|ie|ce|the|me|ep|eps|ep(el|pl|to|th|cr))$")
# CalculiX and code_aster store the tensor's own shear strains; Abaqus and Ansys store twice those.
_TENSOR_SHEAR = re.compile(r"^((to|me|th)strain|ep)$")


@dataclass(frozen=True)
class ComponentGroup:
    """Names that are the components of one vector or tensor."""

    stem: str  # the names' common part, in lower case: "s" for S11 and S12
    indices: tuple[int, ...]  # into the list of names
    axes: tuple[str, ...]  # one per name, such as "x" or "xy"
    is_numbered: bool  # the axes are digits, which may also number things other than components

    @property
    def is_tensor(self) -> bool:
        return len(self.axes[0]) == 2


def parse_component_name(name: str) -> tuple[str, str] | None:
    """Return the stem and the axes as written: ("S", "13") for S13. None if the name has no axes."""
    for candidate in (name.strip(), _UNIT.sub("", name.strip())):
        for pattern in _COMPONENT_NAMES:
            if parsed := pattern.fullmatch(candidate):
                return parsed["stem"].strip(" _.:-"), parsed["axes"]
    return None


def convert_axes(text: str) -> str:
    """Return "xz" for "13" or "XZ", and "y" for "v"."""
    return text.lower().translate(_AXIS_TRANSLATION)


def group_components(names: Sequence[str]) -> list[ComponentGroup]:
    """Return the vectors and tensors among these names, without principal values."""
    groups = _group_indexed_names(names)
    indexed = {index for group in groups for index in group.indices}
    members: dict[tuple[str, int, bool], list[tuple[int, str]]] = {}
    for index, name in enumerate(names):
        if index not in indexed and (parsed := parse_component_name(name)):
            stem, axes = parsed
            members.setdefault((stem.lower(), len(axes), axes.isdigit()), []).append((index, axes))
    for (stem, rank, is_numbered), pairs in members.items():
        indices, axis_texts = zip(*pairs, strict=True)
        if rank == 1 and is_numbered and are_principal_values([names[index] for index in indices]):
            continue
        if len(pairs) > 1 or _is_single_component(names[indices[0]], stem, axis_texts[0]):
            groups.append(ComponentGroup(stem, indices, tuple(map(convert_axes, axis_texts)), is_numbered))
    return [group for group in groups if len(set(group.axes)) == len(group.axes)]


def _group_indexed_names(names: Sequence[str]) -> list[ComponentGroup]:
    """Components numbered from 0 are in VTK's order."""
    members: dict[str, dict[int, int]] = {}
    for index, name in enumerate(names):
        if (parsed := _INDEXED_NAME.fullmatch(name)) and not parsed["stem"][-1:].isdigit():
            members.setdefault(parsed["stem"].lower(), {})[int(parsed["index"])] = index
    groups = []
    for stem, by_number in members.items():
        count = len(by_number)
        axes = tuple("xyz"[:count]) if count in (2, 3) else VTK_TENSORS.get(count)
        if axes and sorted(by_number) == list(range(count)):
            groups.append(ComponentGroup(stem, tuple(by_number[n] for n in range(count)), axes, True))
    return groups


def _is_single_component(name: str, stem: str, axes: str) -> bool:
    """Distinguish Ux, force_y and S12 from names with similar endings: flux, density, CO2, U."""
    if len(axes) == 2 and (is_stress(stem) or is_strain(stem)):
        return True
    if axes.isdigit():
        return len(axes) == 1 and stem in ("u", "ur", "rf", "rm")
    if axes.lower() in "uvw":
        return stem == "sv" or "velocity" in stem
    words = _WORDS.findall(_UNIT.sub("", name)) + _WORDS.findall(name)
    return axes in words or len(stem) <= 1 or is_polar(stem) or stem.endswith(("vorticity", "moment"))


def has_generic_names(names: Sequence[str]) -> bool:
    """Whether the component names are absent or only indices: 0, 1, 2."""
    matches = [_INDEXED_NAME.fullmatch(name) for name in names]
    return all(match and int(match["index"]) == index for index, match in enumerate(matches))


def are_principal_values(names: Sequence[str]) -> bool:
    """Whether these are names such as PS1, PS2, PS3 or principal_stress, and not of principal directions."""
    return all(_PRINCIPAL_VALUE.search(name) and not re.search("dir|vec|axis", name, re.I) for name in names)


def get_component_axes(names: Sequence[str], count: int) -> tuple[str, ...] | None:
    """Return the axes of a field's `count` components, or None unless they are one vector or tensor."""
    if len(names) != count or has_generic_names(names):
        return tuple("xyz"[:count]) if count in (2, 3) else VTK_TENSORS.get(count)
    groups = group_components(names)
    return groups[0].axes if groups and len(groups[0].indices) == count else None


def is_polar(stem: str) -> bool:
    """Whether this is the usual name of an ordinary vector."""
    return bool(_POLAR.search(stem.lower())) and not is_axial(stem)


def is_axial(stem: str) -> bool:
    """Whether this is the usual name of a pseudo-vector."""
    return bool(_AXIAL.search(stem.lower()))


def is_stress(stem: str) -> bool:
    return bool(_STRESS.search(stem.lower()))


def is_strain(*stems: str) -> bool:
    return any(_STRAIN.search(stem.lower()) for stem in stems)


def has_tensor_shear(axes: Sequence[str], *stems: str) -> bool:
    """Whether a strain is known to hold the tensor's shear components, not engineering shear strains."""
    return {"xy", "yx"} <= set(axes) or any(_TENSOR_SHEAR.search(stem.lower()) for stem in stems)


def find_axes_index(axes: Sequence[str], expected: str) -> int | None:
    """Return the index of a component. A tensor that stores xy without yx is symmetric."""
    return next((axes.index(name) for name in (expected, expected[::-1]) if name in axes), None)


def build_expansion(axes: Sequence[str]) -> np.ndarray:
    """Return [3 or 9, K], which maps stored components to all of them. Absent components get zero rows."""
    names = FULL_TENSOR if len(axes[0]) == 2 else tuple("xyz")
    indices = [find_axes_index(axes, name) for name in names]
    return np.array([[index == column for column in range(len(axes))] for index in indices], float)


def reorder_components(values: np.ndarray, names: Sequence[str], expected_names: Sequence[str]) -> np.ndarray:
    """Return `values` [..., K] with its components in the order of `expected_names`.

    Components match by name or else by their axes, so S13 serves for SZX. Without `names` the order is VTK's.
    Without `expected_names`, or where the counts differ, the values are returned as they are. Raises an
    InputError if the names describe other components.
    """
    count = values.shape[-1]
    if tuple(names) == tuple(expected_names) or len(expected_names) != count or count == 1:
        return values
    if sorted(names) == sorted(expected_names) and len(set(names)) == count:
        return values[..., [list(names).index(name) for name in expected_names]]
    axes = get_component_axes(names, count)
    expected_axes = get_component_axes(expected_names, count)
    if axes and expected_axes:
        indices = [find_axes_index(axes, component) for component in expected_axes]
        if None not in indices:
            return values[..., np.array(indices)]
    if has_generic_names(names) or has_generic_names(expected_names):
        return values
    raise InputError(
        f"has the components {' '.join(names)} where the training cases have {' '.join(expected_names)}; "
        "export it the same way"
    )
