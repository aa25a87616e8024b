"""The sections and keys of a recipe."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, SerializeAsAny, model_validator

from gnocli.errors import suggest_name
from gnocli.recipe.kinds import KINDS, ModelSettings
from gnocli.recipe.quantities import Quantity
from gnocli.recipe.section import RecipeKeyError, Section
from gnocli.recipe.symmetries import Axis, Symmetries, TransformRule

BUDGETS = ("minutes", "epochs", "steps")
MIN_SAMPLE_SIZE = 16
DEFAULT_MINUTES = 10


def _wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _join_names(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else value


def _fold_case(value: Any) -> Any:
    return value.casefold() if isinstance(value, str) else value


def parse_model_settings(value: Any) -> Any:
    """Validate a `model` section against the settings of its kind."""
    if not isinstance(value, dict):
        return value
    kind = str(value.get("kind", "auto")).casefold()
    if kind not in KINDS:
        raise RecipeKeyError("kind", f'unknown kind "{kind}"; {suggest_name(kind, KINDS)}')
    for key in value.keys() - KINDS[kind].model_fields.keys():
        if any(key in settings_class.model_fields for settings_class in KINDS.values()):
            raise RecipeKeyError(
                key, f"unknown key for the kind {kind}; remove it, or override it with model.{key}="
            )
    return KINDS[kind].model_validate({**value, "kind": kind})


StringTuple = Annotated[tuple[str, ...], BeforeValidator(_wrap_in_list)]
AnyModel = Annotated[SerializeAsAny[ModelSettings], BeforeValidator(parse_model_settings)]


class ArraySettings(Section):
    """The roles of the arrays in .npz and .h5 files."""

    points: Annotated[str | None, BeforeValidator(_join_names)] = None
    cells: str | None = None
    cell_type: str | None = None
    times: str | None = None
    first_axis: Annotated[Literal["cases", "times", "components"] | None, BeforeValidator(_fold_case)] = None


class DataSettings(Section):
    cases: StringTuple = Field(min_length=1)
    test: StringTuple = ()
    exclude: StringTuple = ()
    keep: StringTuple = ()
    table: Annotated[str | tuple[str, ...] | None, BeforeValidator(lambda value: value or None)] = None
    arrays: ArraySettings | None = None
    files: dict[str, str] = Field(default_factory=dict)
    geometry: StringTuple = ()
    inputs: StringTuple = ()
    outputs: StringTuple = Field(min_length=1)
    categories: StringTuple = ()
    time: Annotated[Literal["last", "all"] | float, BeforeValidator(_fold_case)] = "last"
    mode: int | None = Field(None, ge=1)
    block: str | None = None
    periods: tuple[tuple[float, float, float], ...] = Field((), max_length=3)
    axis: Annotated[Literal["x", "y", "z"] | None, BeforeValidator(_fold_case)] = None
    symmetries: Symmetries = ()
    turns: dict[str, TransformRule] = Field(default_factory=dict)

    @property
    def file_patterns(self) -> tuple[tuple[str, str], ...]:
        return tuple(self.files.items())

    @model_validator(mode="after")
    def _check_files(self) -> Self:
        for name in self.files:
            if not name.strip() or "/" in name:
                raise RecipeKeyError("files", f'the name "{name}" is empty or contains "/"; rename it')
        if len({name.casefold() for name in self.files}) < len(self.files):
            raise RecipeKeyError("files", "two names differ only in letter case; rename one")
        if self.files and self.block:
            raise RecipeKeyError("block", "cannot be combined with data.files; write outputs as NAME/FIELD")
        return self

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        for key, names in (("inputs", self.inputs), ("outputs", self.outputs)):
            if duplicates := [name for name, count in Counter(names).items() if count > 1]:
                raise RecipeKeyError(key, f'"{duplicates[0]}" is listed twice; list it once')
        if unknown_names := [name for name in self.categories if name not in self.inputs]:
            raise RecipeKeyError(
                "categories", f'"{unknown_names[0]}" is not in data.inputs; add it there too'
            )
        if self.turns and not self.symmetries:
            raise RecipeKeyError("turns", "has no effect without data.symmetries; add those, or remove it")
        if self.mode and self.time != "last":
            raise RecipeKeyError("mode", "a mode has no time; remove data.time or data.mode")
        if not all(any(period) for period in self.periods):
            raise RecipeKeyError("periods", "a period has no length; give a translation, such as [1, 0, 0]")
        return self


class GraphSettings(Section):
    radius: Annotated[Literal["auto"] | PositiveFloat, BeforeValidator(_fold_case)] = "auto"


class TrainingSettings(Section):
    minutes: float | None = Field(None, gt=0, le=10**6)
    epochs: int | None = Field(None, ge=1, le=10**9)
    steps: int | None = Field(None, ge=1, le=10**12)
    seed: int = Field(0, ge=0, lt=2**32)
    batch_size: int | None = Field(None, ge=1, le=10**6)
    nodes: int | None = Field(None, ge=MIN_SAMPLE_SIZE, le=2**31)  # of a typical case, that a step reads
    learning_rate: PositiveFloat | None = None
    validation: float | None = Field(None, ge=0, lt=1)
    weights: dict[str, PositiveFloat] = Field(default_factory=dict)
    mirrors: Annotated[tuple[Axis, ...], AfterValidator(lambda axes: tuple(sorted(set(axes))))] | None = None
    start_from: str | None = None
    checkpoint_seconds: float = Field(30, ge=0)
    report: bool = True

    @model_validator(mode="before")
    @classmethod
    def _resolve_budget(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        budgets = [key for key in BUDGETS if value.get(key) is not None]
        if len(budgets) > 1:
            raise RecipeKeyError(
                budgets[1], f"the budget is already set in {budgets[0]}; keep one of the two"
            )
        return value if budgets else {**value, "minutes": DEFAULT_MINUTES}


class Recipe(Section):
    data: DataSettings
    quantities: dict[str, Quantity] = Field(default_factory=dict)
    graph: GraphSettings = Field(default_factory=GraphSettings)
    model: AnyModel = Field(default_factory=lambda: parse_model_settings({}))
    training: TrainingSettings = Field(default_factory=lambda: TrainingSettings.model_validate({}))

    @property
    def column_names(self) -> list[str]:
        """The table columns that hold the truths of quantities."""
        return list(
            dict.fromkeys(quantity.column for quantity in self.quantities.values() if quantity.column)
        )
