"""PyTorch layers. This package does no file I/O and does not import pydantic."""

from gnocli.nn.ftd_layer import FTDLayer
from gnocli.nn.gno_layer import GNOLayer

__all__ = ["FTDLayer", "GNOLayer"]
