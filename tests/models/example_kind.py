"""The complete file of a new model kind, which test_new_kind.py registers."""

from torch import Tensor, nn

from gnocli.graphs import Batch
from gnocli.models.network import Network, Widths
from gnocli.recipe.kinds import ModelSettings, Width


class PointwiseSettings(ModelSettings):
    units: Width = 16


class PointwiseNetwork(Network):
    settings_type = PointwiseSettings
    reads_graph = False

    def __init__(self, settings: PointwiseSettings, widths: Widths) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(widths.inputs, settings.units), nn.GELU(), nn.Linear(settings.units, widths.outputs)
        )

    def forward(self, batch: Batch) -> Tensor:
        return self.layers(batch.inputs)
