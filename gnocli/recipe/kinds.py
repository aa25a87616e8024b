"""The `model` section of a recipe: the table of model kinds, and the default kind's settings."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from gnocli.recipe.section import Section

# The subclass of `Network` for each `model.kind`. It is imported on first use, with its `settings_type`.
NETWORKS = {
    "local-global": "gnocli.models.local_global:LocalGlobalNetwork",
    "athena": "gnocli.models.athena:AthenaNetwork",
    "gno": "gnocli.models.gno:GnoNetwork",
    "lr-gno": "gnocli.models.lr_gno:LowRankNetwork",
    "cp": "gnocli.models.ftd:FtdNetwork",
    "tt": "gnocli.models.ftd:FtdNetwork",
    "tucker": "gnocli.models.ftd:TuckerNetwork",
    "fno": "gnocli.models.fno:FourierNetwork",
    "fourier-graph": "gnocli.models.fourier_graph:FourierGraphNetwork",
}

MAX_MODES = 256
Width = Annotated[int, Field(ge=1, le=4096)]
Count = Annotated[int, Field(ge=1, le=256)]


class ModelSettings(Section):
    """The base of every kind's settings. Each field is a key of the recipe's `model` section."""

    kind: str


class LocalGlobal(ModelSettings):
    """The default network. A setting that is None is chosen from the data and the budget."""

    senders: Literal["surface", "mesh"] | None = None  # samples of the design's surface, or the mesh's nodes
    width: Width | None = None
    layers: Count | None = None
    hidden: Width | None = None  # gated units of each feed-forward layer
    local_layers: NonNegativeInt | None = None  # how many blocks, from the first, have a local integral
    local_width: Width = 16
    kernel_hidden: Width = 7
    modes: int | None = Field(None, ge=0, le=MAX_MODES)  # Fourier modes of each block's Fourier integral
    wave_width: Width = 32  # channels of the Fourier integral
    heads: Count = 4
    rank: Count = 8
    members: int = Field(4, ge=1, le=16)  # the maximum ensemble size, used if the first network overfits


# These validate without importing torch. POD chooses its own settings.
_TORCH_FREE_SETTINGS: dict[str, type[ModelSettings]] = {
    "auto": LocalGlobal,
    "local-global": LocalGlobal,
    "pod": ModelSettings,
}


class _SettingsTypes(Mapping[str, type[ModelSettings]]):
    """The settings class of each `model.kind`."""

    def __getitem__(self, kind: str) -> type[ModelSettings]:
        return _TORCH_FREE_SETTINGS.get(kind) or resolve_name(NETWORKS[kind]).settings_type

    def __iter__(self) -> Iterator[str]:
        return iter(_TORCH_FREE_SETTINGS | NETWORKS)

    def __len__(self) -> int:
        return len(_TORCH_FREE_SETTINGS | NETWORKS)


KINDS = _SettingsTypes()
