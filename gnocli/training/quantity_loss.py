"""Quantities in the loss. Drag, a small difference of large pressures, needs more than accurate fields."""

from collections.abc import Sequence

import numpy as np

from gnocli.data.dataset import CaseRecord
from gnocli.data.variables import Variable, map_output_to_nodes
from gnocli.meshes.csr import CsrArray
from gnocli.surrogate.quantities.evaluator import Quantities

_WEIGHT = 0.03  # of a quantity's relative error, where the outputs' mean relative error has 1
_MIN_COVERAGE = 0.25  # of a part's nodes; a sample of the part would seldom meet a smaller region
_MEASURED_CASES = 16


class QuantityLoss:
    """The quantities that are linear in the fields, each relative to its size."""

    def __init__(self, quantities: Quantities, records: Sequence[CaseRecord]) -> None:
        self._quantities = quantities
        sizes: dict[str, list[float]] = {}
        for record in () if quantities.encoding.times else records[:_MEASURED_CASES]:
            for name, weights in self._map_to_nodes(record).items():
                if all(np.mean(values.any(1)) >= _MIN_COVERAGE for values in weights.values()):
                    sizes.setdefault(name, []).append(_measure_quantity(record, weights))
        self._mean_sizes = {name: float(np.mean(values)) for name, values in sizes.items() if any(values)}

    def compute_node_weights(self, record: CaseRecord) -> list[dict[Variable, np.ndarray]]:
        """Return for each quantity the weights [nodes, K] whose product with a field's error is its loss."""
        if not self._mean_sizes:
            return []
        weights = self._map_to_nodes(record)
        results = []
        for name, mean_size in self._mean_sizes.items():
            # The lower bound keeps a lift near zero from dominating the loss.
            factor = _WEIGHT / max(_measure_quantity(record, weights[name]), mean_size / 2)
            results.append({variable: factor * values for variable, values in weights[name].items()})
        return results

    def _map_to_nodes(self, record: CaseRecord) -> dict[str, dict[Variable, np.ndarray]]:
        case = record.case
        results: dict[str, dict[Variable, np.ndarray]] = {}
        for name, terms in self._quantities.build_linear_weights(case, record.parameters).items():
            for variable, (rows, weights) in terms.items():
                geometry = case.select_part(variable.part).geometry
                nodes = (
                    CsrArray(geometry.cell_offsets, geometry.cell_nodes)
                    if variable.source == "cells"
                    else CsrArray(geometry.point_offsets, geometry.point_nodes)
                ).take_rows(rows)
                node_weights = np.zeros((len(geometry.weights), variable.component_count))
                np.add.at(node_weights, nodes.indices, (weights / nodes.sizes.clip(1)[:, None])[nodes.rows])
                results.setdefault(name, {})[variable] = node_weights
        return results


def _measure_quantity(record: CaseRecord, weights: dict[Variable, np.ndarray]) -> float:
    """Return its magnitude, but at least a fiftieth of what it would be without cancellation."""
    total = 0.0
    variation = 0.0
    for variable, node_weights in weights.items():
        values = map_output_to_nodes(record.case, variable, ())
        total += float(np.vdot(node_weights, values))
        variation += float(np.abs(node_weights * (values - values.mean(0))).sum())
    return max(abs(total), variation / 50)
