"""The stored form of the auxiliary models. Arrays stay in it until `extract_arrays` moves them."""

from typing import Any, Literal

import numpy as np

from gnocli.data.encoding import Encoding
from gnocli.runtime.stored_object import StoredObject
from gnocli.surrogate.auxiliary_models import AuxiliaryModels
from gnocli.surrogate.provenance import Provenance
from gnocli.surrogate.rom.covariance import Covariance
from gnocli.surrogate.rom.mesh_matching import Topology
from gnocli.surrogate.rom.mode_regression import ModeRegression
from gnocli.surrogate.rom.pod import Expansion, Pod, SharedMesh
from gnocli.surrogate.rom.rbf import Basis, Interpolant
from gnocli.surrogate.serialization.shape_reference_schema import (
    deserialize_shape_parameter,
    deserialize_shape_reference,
    serialize_shape_parameter,
    serialize_shape_reference,
)
from gnocli.surrogate.uncertainty.intervals import IntervalModel
from gnocli.surrogate.uncertainty.mesh_reference import MeshReference
from gnocli.surrogate.uncertainty.ood import OodDetector
from gnocli.surrogate.uncertainty.shape_reference import ShapeReference


def serialize_auxiliary_models(models: AuxiliaryModels) -> dict[str, Any]:
    return {
        "experience": models.ood_detector and _serialize_ood_detector(models.ood_detector),
        "pod": models.pod and _serialize_pod(models.pod),
        "pod_bars": models.pod_intervals and _serialize_interval_model(models.pod_intervals),
        "network_bars": models.network_intervals and _serialize_interval_model(models.network_intervals),
        "part_intervals": [
            (part, _serialize_interval_model(model)) for part, model in models.part_intervals.items()
        ],
        "shape_reference": models.shape_reference and serialize_shape_reference(models.shape_reference),
        "provenance": _serialize_provenance(models.provenance),
    }


def deserialize_auxiliary_models(content: Any, encoding: Encoding) -> AuxiliaryModels:
    def read_shape_reference(reference: Any) -> ShapeReference:
        assert encoding.shape
        return deserialize_shape_reference(reference, encoding.shape.frame, encoding)

    with StoredObject(content) as stored:
        return AuxiliaryModels(
            ood_detector=stored.read_optional("experience", _deserialize_ood_detector),
            pod=stored.read_optional("pod", _deserialize_pod),
            pod_intervals=stored.read_optional("pod_bars", _deserialize_interval_model),
            network_intervals=stored.read_optional("network_bars", _deserialize_interval_model),
            part_intervals={
                part: _deserialize_interval_model(model)
                for part, model in stored.read("part_intervals", list[tuple[str, Any]])
            },
            shape_reference=stored.read_optional("shape_reference", read_shape_reference),
            provenance=_deserialize_provenance(stored.read("provenance")),
        )


def _serialize_ood_detector(detector: OodDetector) -> dict[str, Any]:
    return {
        "lows": detector.lower_bounds,
        "highs": detector.upper_bounds,
        "margin": detector.margin,
        "signatures": detector.reference_vectors,
        "reaches": detector.neighbour_radii,
        "mesh_reference": detector.mesh_reference and _serialize_mesh_reference(detector.mesh_reference),
    }


def _deserialize_ood_detector(content: Any) -> OodDetector:
    with StoredObject(content) as stored:
        return OodDetector(
            lower_bounds=stored.read("lows", tuple[float, ...]),
            upper_bounds=stored.read("highs", tuple[float, ...]),
            margin=stored.read("margin", float),
            reference_vectors=stored.read("signatures", tuple[np.ndarray, ...]),
            neighbour_radii=stored.read("reaches", tuple[float, ...]),
            mesh_reference=stored.read_optional("mesh_reference", _deserialize_mesh_reference),
        )


def _serialize_mesh_reference(reference: MeshReference) -> dict[str, Any]:
    return {
        "margin": reference.margin,
        "group_names": reference.group_names,
        "descriptor_ranges": reference.descriptor_ranges,
        "probes": reference.probes,
        "probe_ranges": reference.probe_ranges,
        "profiles": reference.profiles,
        "neighbour_radius": reference.neighbour_radius,
        "shape_parameters": list(map(serialize_shape_parameter, reference.shape_parameters)),
    }


def _deserialize_mesh_reference(content: Any) -> MeshReference:
    with StoredObject(content) as stored:
        return MeshReference(
            margin=stored.read("margin", float),
            group_names=stored.read("group_names", tuple[str, ...]),
            descriptor_ranges=stored.read("descriptor_ranges", dict[str, tuple[float, float]]),
            probes=stored.read("probes", np.ndarray),
            probe_ranges=stored.read("probe_ranges", np.ndarray),
            profiles=stored.read("profiles", np.ndarray),
            neighbour_radius=stored.read("neighbour_radius", float),
            shape_parameters=tuple(map(deserialize_shape_parameter, stored.read("shape_parameters", list))),
        )


def _serialize_pod(pod: Pod) -> dict[str, Any]:
    return {
        "layout": pod.layout_hash,
        "points": _serialize_expansion(pod.points),
        "tolerance": pod.tolerance,
        "fields": {name: _serialize_expansion(expansion) for name, expansion in pod.fields.items()},
        "shared_mesh": pod.shared_mesh and _serialize_shared_mesh(pod.shared_mesh),
        "shape_modes": pod.shape_modes,
    }


def _deserialize_pod(content: Any) -> Pod:
    with StoredObject(content) as stored:
        return Pod(
            layout_hash=stored.read("layout", str),
            points=_deserialize_expansion(stored.read("points")),
            tolerance=stored.read("tolerance", float),
            fields={
                name: _deserialize_expansion(expansion)
                for name, expansion in stored.read("fields", dict).items()
            },
            shared_mesh=stored.read_optional("shared_mesh", _deserialize_shared_mesh),
            shape_modes=stored.read("shape_modes", np.ndarray | None),
        )


def _serialize_shared_mesh(mesh: SharedMesh) -> dict[str, Any]:
    return {"topology": _serialize_topology(mesh.topology), "fixed_fields": mesh.fixed_fields}


def _deserialize_shared_mesh(content: Any) -> SharedMesh:
    with StoredObject(content) as stored:
        return SharedMesh(
            topology=_deserialize_topology(stored.read("topology")),
            fixed_fields=stored.read(
                "fixed_fields", tuple[tuple[Literal["points", "cells"], np.ndarray], ...]
            ),
        )


def _serialize_topology(topology: Topology) -> dict[str, Any]:
    return {
        "point_rows": topology.point_rows,
        "cell_rows": topology.cell_rows,
        "offsets": topology.offsets,
        "connectivity": topology.connectivity,
    }


def _deserialize_topology(content: Any) -> Topology:
    with StoredObject(content) as stored:
        return Topology(
            point_rows=stored.read("point_rows", np.ndarray),
            cell_rows=stored.read("cell_rows", np.ndarray),
            offsets=stored.read("offsets", np.ndarray),
            connectivity=stored.read("connectivity", np.ndarray),
        )


def _serialize_expansion(expansion: Expansion) -> dict[str, Any]:
    model = expansion.coefficients
    return {
        "mean": expansion.mean,
        "modes": expansion.modes,
        "coefficients": _serialize_interpolant(model)
        if isinstance(model, Interpolant)
        else _serialize_mode_regression(model),
        "is_squared": expansion.is_squared,
    }


def _deserialize_expansion(content: Any) -> Expansion:
    with StoredObject(content) as stored:
        model = stored.read("coefficients", dict)
        return Expansion(
            mean=stored.read("mean", np.ndarray),
            modes=stored.read("modes", np.ndarray),
            coefficients=_deserialize_interpolant(model)
            if "basis" in model
            else _deserialize_mode_regression(model),
            is_squared=stored.read("is_squared", bool),
        )


def _serialize_mode_regression(regression: ModeRegression) -> dict[str, Any]:
    return {
        "inputs": regression.inputs,
        "covariances": list(map(_serialize_covariance, regression.covariances)),
        "weights": regression.weights,
    }


def _deserialize_mode_regression(content: Any) -> ModeRegression:
    with StoredObject(content) as stored:
        return ModeRegression(
            inputs=stored.read("inputs", np.ndarray),
            covariances=tuple(map(_deserialize_covariance, stored.read("covariances", list))),
            weights=stored.read("weights", tuple[np.ndarray, ...]),
        )


def _serialize_covariance(covariance: Covariance) -> dict[str, Any]:
    return {
        "kernel": covariance.kernel,
        "centres": covariance.centres,
        "scales": covariance.scales,
        "lengths": covariance.lengths,
        "warps": covariance.warps,
        "trend": covariance.trend,
        "noise": covariance.noise,
    }


def _deserialize_covariance(content: Any) -> Covariance:
    with StoredObject(content) as stored:
        return Covariance(
            kernel=stored.read("kernel", str),
            centres=stored.read("centres", np.ndarray),
            scales=stored.read("scales", np.ndarray),
            lengths=stored.read("lengths", np.ndarray),
            warps=stored.read("warps", np.ndarray),
            trend=stored.read("trend", float),
            noise=stored.read("noise", float),
        )


def _serialize_interpolant(interpolant: Interpolant) -> dict[str, Any]:
    return {
        "basis": _serialize_basis(interpolant.basis),
        "smoothing": interpolant.smoothing,
        "weights": interpolant.weights,
    }


def _deserialize_interpolant(content: Any) -> Interpolant:
    with StoredObject(content) as stored:
        return Interpolant(
            basis=_deserialize_basis(stored.read("basis")),
            smoothing=stored.read("smoothing", float),
            weights=stored.read("weights", np.ndarray),
        )


def _serialize_basis(basis: Basis) -> dict[str, Any]:
    return {
        "kernel": basis.kernel,
        "degree": basis.degree,
        "length": basis.length,
        "middle": basis.midpoint,
        "stretch": basis.scale,
        "linear": basis.is_linear,
        "centres": basis.centres,
    }


def _deserialize_basis(content: Any) -> Basis:
    with StoredObject(content) as stored:
        return Basis(
            kernel=stored.read("kernel", str),
            degree=stored.read("degree", int),
            length=stored.read("length", float),
            midpoint=stored.read("middle", np.ndarray),
            scale=stored.read("stretch", np.ndarray),
            is_linear=stored.read("linear", np.ndarray),
            centres=stored.read("centres", np.ndarray),
        )


def _serialize_interval_model(model: IntervalModel) -> dict[str, Any]:
    return {"factors": model.factors, "layers": model.layers, "limits": model.feature_bounds}


def _deserialize_interval_model(content: Any) -> IntervalModel:
    with StoredObject(content) as stored:
        return IntervalModel(
            factors=stored.read("factors", dict[str, float]),
            layers=stored.read("layers", tuple[np.ndarray, ...]),
            feature_bounds=stored.read("limits", np.ndarray),
        )


def _serialize_provenance(provenance: Provenance) -> dict[str, Any]:
    return {
        "is_finished": provenance.is_finished,
        "case_names": provenance.case_names,
        "case_fingerprints": provenance.case_fingerprints,
        "parameter_fingerprints": provenance.parameter_fingerprints,
        "table_columns": provenance.table_columns,
        "field_names": provenance.field_names,
        "solver_statuses": provenance.solver_statuses,
        "has_end_times": provenance.has_end_times,
    }


def _deserialize_provenance(content: Any) -> Provenance:
    with StoredObject(content) as stored:
        return Provenance(
            is_finished=stored.read("is_finished", bool),
            case_names=stored.read("case_names", tuple[str, ...]),
            case_fingerprints=stored.read("case_fingerprints", np.ndarray | None),
            parameter_fingerprints=stored.read("parameter_fingerprints", np.ndarray | None),
            table_columns=stored.read("table_columns", tuple[str, ...]),
            field_names=stored.read("field_names", tuple[str, ...]),
            solver_statuses=stored.read("solver_statuses", tuple[str, ...]),
            has_end_times=stored.read("has_end_times", bool),
        )
