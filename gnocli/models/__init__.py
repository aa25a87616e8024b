"""Complete networks. Each model kind is one file here and one line in `NETWORKS`, in recipe/kinds.py."""

from pkgutil import resolve_name

from gnocli.models.network import Network, Widths
from gnocli.recipe.kinds import NETWORKS, ModelSettings

__all__ = ["NETWORKS", "Network", "Widths", "build_network"]


def build_network(settings: ModelSettings, widths: Widths) -> Network:
    """Return a newly initialised network of the kind `settings.kind`."""
    return resolve_name(NETWORKS[settings.kind])(settings, widths)
