"""The methods that turn a case into fields, behind one interface."""

# T times, K components

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol

import numpy as np
import torch

from gnocli.data.batch import EncodedCase, MeshTensors
from gnocli.data.encoding import Encoding
from gnocli.data.loading import LoadedCase
from gnocli.data.variables import Parameters
from gnocli.errors import InputError, prefix_errors
from gnocli.models import Network
from gnocli.runtime.devices import choose_tile_size
from gnocli.surrogate.network_runner import NetworkRunner
from gnocli.surrogate.rom.pod import Pod, build_parameter_vector, hash_layout, transfer_fields
from gnocli.surrogate.uncertainty.intervals import IntervalModel


@dataclass(frozen=True, eq=False)
class PredictorResult:
    fields: dict[str, np.ndarray]  # [rows, T, K] by output; empty if the predictor does not apply
    objection: str | None = None  # why it does not apply
    warning: str | None = None  # why the case is unfamiliar if another predictor takes over
    half_widths: dict[str, np.ndarray] = field(default_factory=dict)  # of a predictor without `intervals`


class Predictor(Protocol):
    """One method of prediction, with the calibration of its intervals."""

    name: ClassVar[str]

    @property
    def intervals(self) -> IntervalModel | None: ...

    def predict_fields(
        self, case: LoadedCase, rows: Sequence[Parameters], encoded_cases: Sequence[EncodedCase]
    ) -> list[PredictorResult]:
        """Return a result for each row of parameters on the mesh of `case`."""


@dataclass(frozen=True, eq=False)
class NetworkPredictor:
    name: ClassVar[str] = "network"
    encoding: Encoding
    runner: NetworkRunner
    intervals: IntervalModel | None = None

    def predict_fields(
        self, case: LoadedCase, rows: Sequence[Parameters], encoded_cases: Sequence[EncodedCase]
    ) -> list[PredictorResult]:
        return self.predict_cases([case] * len(rows), encoded_cases)

    def predict_cases(
        self, cases: Sequence[LoadedCase], encoded_cases: Sequence[EncodedCase]
    ) -> list[PredictorResult]:
        """Predict the cases, whose meshes may differ, as one batch."""
        results = []
        for case, encoded_case, output in zip(
            cases, encoded_cases, self.runner.predict_batch(encoded_cases), strict=True
        ):
            scaled = check_finite(case.mesh.source, output.numpy())
            results.append(
                PredictorResult(self.encoding.decode_fields(case, encoded_case.mesh_tensors.order, scaled))
            )
        return results


@dataclass(frozen=True, eq=False)
class PodPredictor:
    name: ClassVar[str] = "pod"
    encoding: Encoding
    pod: Pod
    intervals: IntervalModel | None = None

    def predict_fields(
        self, case: LoadedCase, rows: Sequence[Parameters], encoded_cases: Sequence[EncodedCase]
    ) -> list[PredictorResult]:
        return [self._predict_row(case, parameters) for parameters in rows]

    def _predict_row(self, case: LoadedCase, parameters: Parameters) -> PredictorResult:
        pod = self.pod
        parameter_vector = build_parameter_vector(self.encoding, parameters)
        mesh_match = pod.match_case(case, self.encoding, parameters, parameter_vector)
        objection = mesh_match.rejection_reason
        if objection is None:
            inputs = np.concatenate([parameter_vector, mesh_match.shape_coefficients])
            fields = {
                name: check_finite(case.mesh.source, expansion(inputs))
                for name, expansion in pod.fields.items()
            }
            return PredictorResult(transfer_fields(fields, mesh_match.correspondence, case, self.encoding))
        if pod.shared_mesh:
            warning = f"{objection}, so the network replaces POD, whose validation error does not apply"
            return PredictorResult({}, objection, warning)
        # A model of format 1 flags only its own mesh in another shape.
        is_reshaped = hash_layout(case, self.encoding, parameters) == pod.layout_hash
        return PredictorResult({}, objection, objection if is_reshaped else None)


class MeshEncoder:
    """Turns meshes into the tensors that a network reads. Without a network there is no graph."""

    def __init__(
        self, encoding: Encoding, network: Network | None, device: torch.device, memory_bytes: int
    ) -> None:
        self.encoding = encoding
        self.device = device
        self.memory_bytes = memory_bytes
        self.reads_graph = network is not None and network.reads_graph
        self._network = network
        self._cached: tuple[str, MeshTensors] | None = None

    def encode_mesh(
        self, case: LoadedCase, cache_directory: Path | None = None, tile_size: int = 0
    ) -> MeshTensors:
        mesh = self.encoding.encode_mesh(case, self.reads_graph, self.device, cache_directory, tile_size)
        if self._network is not None:
            with prefix_errors(case.mesh.source):
                self._network.check_points(mesh.points)
        return mesh

    def prepare_mesh(self, case: LoadedCase) -> MeshTensors:
        """Return the mesh for inference, in tiles if it is large. Consecutive cases on one mesh share it."""
        cached = self._cached
        if cached is None or cached[0] != case.mesh_key:
            cached = self._cached = None  # two large meshes need not be in memory together
            tile_size = 0
            if self._network is not None and self._network.takes_tiles:
                node_count = len(case.geometry.weights)
                tile_size = choose_tile_size(node_count, self.reads_graph, self.device, self.memory_bytes)
            cached = self._cached = case.mesh_key, self.encode_mesh(case, tile_size=tile_size)
        return cached[1]


def build_refusal(case: LoadedCase, objection: str | None) -> InputError:
    """Return the error for a case that a model without a network cannot predict."""
    return InputError(
        f"{case.mesh.source}: POD cannot predict this case, because {objection}; "
        "give the training cases' mesh, or train with model.kind: auto"
    )


def check_finite(source: str, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise InputError(
            f"{source}: its inputs are so far from the training cases' that the prediction "
            "overflows; check their units"
        )
    return values
