"""Classification of a column's or field's role by the words in its name. Unknown words give no evidence."""

import re
from collections.abc import Collection
from enum import Enum, auto


class Role(Enum):
    LABEL = auto()
    RESULT = auto()
    SETTING = auto()  # a dimension, a property or a numbered parameter
    CONDITION = auto()  # usually prescribed, but a solver can also compute it: speed, inlet pressure
    LOAD = auto()  # prescribed in a structural analysis, and computed in a flow
    UNKNOWN = auto()


def _build_vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


KINEMATICS = _build_vocabulary("deflection deformation disp displacement strain")
RESULTS = KINEMATICS | _build_vocabulary(
    "accuracy average avg cd cf cl cm compliance computed contact converged convergence cost cp cpu "
    "damage damaged dp drag drop duration efficiency eigenvalue elapsed energy err error failed failure fos "
    "iter iteration iterations iters life lift loss margin max maximum mean measured min minimum mises "
    "natural nusselt objective out output outputs peak plastic predicted qoi reaction recirculation "
    "reattachment residual residuals response result results rms runtime safety scf score separation sigma "
    "sigmamax smax solution solve solved status stress strouhal target thrust tip tmax total umax vmax "
    "walltime yield yielded yplus"
)
STRUCTURAL_FIELDS = KINEMATICS | _build_vocabulary("mises stress")
MATERIALS = _build_vocabulary("alloy grade mat material materials werkstoff")
FIELD_PROPERTIES = _build_vocabulary(
    "conductivity diffusivity mat material materials modulus permeability poisson porosity source "
    "thickness young youngs"
)
_LABELS = _build_vocabulary(
    "author comment comments date design file id idx index job name no note notes nr number path remark "
    "remarks run sample seed"
)
_SETTINGS = MATERIALS | _build_vocabulary(
    "aoa aspect attack breadth camber chamfer chord clearance conductivity density depth dia diameter "
    "diffusivity emissivity fillet fluid gap gravity height incidence length modulus overhang permeability "
    "planview poisson poissons porosity prandtl radius re reynolds roughness sideslip spacing span sweep "
    "taper tapering thickness twist viscosity width young youngs"
)
_CONDITIONS = _build_vocabulary(
    "alpha angle beta load ma mach offset pitch position preload rpm source speed velocity voltage yaw"
)
_LOADS = _build_vocabulary("force fx fy fz moment pressure torque traction")
# With one of _QUALIFIERS, these are conditions too.
_QUANTITIES = _LOADS | KINEMATICS | _build_vocabulary("flow flux heat mass p power q t temp temperature u v")
_QUALIFIERS = _build_vocabulary(
    "amb ambient applied bc farfield freestream imposed in inf inflow initial inlet input lid prescribed ref "
    "reference"
)
_PARTS = _build_vocabulary(
    "airfoil approach arc arm backlight beam blade body bolt bore channel cylinder decklid diffuser diffusor "
    "domain duct fin flange front greenhouse hole hood inner leg notch nozzle outer pipe plate rear rearend "
    "rib ride shell slant slot step tube vehicle wall web wind windscreen wing"
)
_AXES = _build_vocabulary("x y z")
_MODIFIERS = _build_vocabulary(
    "deg degrees dynamic e elastic kinematic m mm num number of rate ratio s thermal"
)
_KNOWN = _SETTINGS | _CONDITIONS | _QUANTITIES | _QUALIFIERS | _PARTS | _AXES | _MODIFIERS
# Letter case distinguishes nu, a viscosity or Poisson's ratio, from Nu, which is a result.
_PARAMETER = re.compile(r"E|nu|rho|(?i:(mu|dv|par|param|parameter|input)[ _-]?\d+)")
_FLOW_MODIFIERS = _build_vocabulary("average avg mean static sv trim")
_ARTIFICIAL_BOUNDARIES = _build_vocabulary("cyclic empty far farfield freestream periodic sym symmetry wedge")
_BRACKETED_UNIT = re.compile(r"\[.*?\]|\(.*?\)")


def classify_name(name: str) -> Role:
    """A name is evidence of an input only if every word is known: wake_length is not, body_length is."""
    words = split_words(name)
    if _PARAMETER.fullmatch(_BRACKETED_UNIT.sub("", name).strip()):
        return Role.SETTING
    if words <= _LABELS:
        return Role.LABEL
    if words & MATERIALS and words <= _KNOWN | _LABELS | {"steel", "type"}:
        return Role.SETTING
    if words <= _KNOWN and words & _QUALIFIERS and words & _QUANTITIES:
        return Role.CONDITION
    if words & RESULTS:  # max_camber is a setting, and max_velocity a result
        return Role.UNKNOWN if words & (_SETTINGS | _CONDITIONS) else Role.RESULT
    if not words <= _KNOWN:
        return Role.UNKNOWN
    if words & _QUANTITIES:
        return Role.LOAD if words & _LOADS else Role.CONDITION if words & _CONDITIONS else Role.UNKNOWN
    is_position = words & _AXES and words - _AXES and words <= _AXES | _PARTS | {"load", "position", "source"}
    if words & _SETTINGS or is_position:  # hole_x and load_x often scale with a length
        return Role.SETTING
    return Role.CONDITION if words & _CONDITIONS else Role.UNKNOWN


def is_pressure(name: str) -> bool:
    return split_words(name) - _FLOW_MODIFIERS in ({"p"}, {"pressure"})


def is_velocity(name: str) -> bool:
    return split_words(name) - _FLOW_MODIFIERS - _AXES in ({"u"}, {"vel"}, {"velocity"}, {"momentum"})


def is_wall_shear(name: str) -> bool:
    return split_words(name) - _FLOW_MODIFIERS - {"stress"} == {"wall", "shear"}


def is_flow(field_names: Collection[str]) -> bool:
    return any(map(is_pressure, field_names)) and any(map(is_velocity, field_names))


def is_artificial_boundary(group_name: str) -> bool:
    """Whether a group is named like a boundary that only truncates the domain."""
    return bool(split_words(group_name) & _ARTIFICIAL_BOUNDARIES)


def split_words(name: str) -> set[str]:
    """Split at case changes and at anything but letters, leaving out a unit in brackets."""
    name = _BRACKETED_UNIT.sub(" ", name)
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    joined = "".join(words)  # C_d, AoA
    return {joined} if joined in RESULTS | _SETTINGS else set(words) or {name}
