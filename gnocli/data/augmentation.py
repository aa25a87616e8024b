"""Data augmentation: the training cases transformed by each element of the problem's symmetry group."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnocli.data.batch import EncodedCase, MeshTensors
from gnocli.data.coordinates import CoordinateFrame
from gnocli.data.dataset import CaseRecord
from gnocli.data.encoding import Encoding
from gnocli.data.field_transforms import FieldTransform, Isometry, transform_record
from gnocli.data.spill_store import LazySequence
from gnocli.data.transform_rules import infer_field_transforms
from gnocli.data.variables import Variable
from gnocli.errors import InputError
from gnocli.recipe.schema import DataSettings
from gnocli.recipe.symmetries import MAX_COPIES, Symmetry

MAX_CACHED_BYTES = 500_000_000  # memory for cached augmented cases; the others are encoded on each access
_MAX_CENTROID_SHIFT = 0.25  # of the meshes' mean centroid under an isometry, relative to `frame.half_size`
_DUPLICATE_TOLERANCE = 1e-3  # relative distance between the descriptor vectors of two equal cases


@dataclass(frozen=True)
class SymmetryGroup:
    """A finite group of isometries, and how each input and output transforms under them."""

    isometries: Sequence[Isometry] = ()  # without the identity
    field_transforms: Sequence[FieldTransform] = ()

    def augment_record(self, record: CaseRecord, isometry_index: int) -> CaseRecord:
        """Return the case transformed by the isometry at `isometry_index`."""
        return transform_record(record, self.isometries[isometry_index], self.field_transforms)

    def sample_records(self, records: Sequence[CaseRecord]) -> Sequence[CaseRecord]:
        """Return the cases and about as many augmented ones, under every isometry, to fit the encoding."""
        augmented_count = max(len(records), 2 * len(self.isometries)) if self.isometries else 0

        def get_record(index: int) -> CaseRecord:
            if index < 0:
                return records[index]
            return self.augment_record(records[index % len(records)], index % len(self.isometries))

        return LazySequence(get_record, range(-len(records), augmented_count))


def build_symmetry_group(
    data: DataSettings, variables: Sequence[Variable], records: Sequence[CaseRecord]
) -> SymmetryGroup:
    """Return the group that `data.symmetries` generates, validated against the training `records`."""
    if not data.symmetries:
        return SymmetryGroup()
    frame = CoordinateFrame.from_cases(LazySequence(lambda record: record.case, records))
    geometries = (record.case.geometry for record in records)
    centroid = np.mean(
        [np.average(geometry.positions, axis=0, weights=geometry.weights) for geometry in geometries], axis=0
    )
    generators = [_build_isometry(symmetry) for symmetry in data.symmetries]
    for index, isometry in enumerate(generators):
        if cause := _describe_incompatibility(isometry, frame, centroid, np.reshape(data.periods, (-1, 3))):
            raise InputError(f"data.symmetries.{index}: {cause}")
    isometries = [Isometry(np.eye(3), np.zeros(3))]
    for element in isometries:  # the list grows until it is closed under composition
        for isometry in (generator.compose_with(element) for generator in generators):
            if not any(
                _are_isometries_close(isometry, other, centroid, frame.half_size) for other in isometries
            ):
                isometries.append(isometry)
        if len(isometries) > MAX_COPIES:
            raise InputError(
                f"data.symmetries: together they make more than {MAX_COPIES} copies of a case; check that "
                "their planes and axes pass through one point, at exact angles, or declare fewer"
            )
    return SymmetryGroup(
        isometries[1:], infer_field_transforms(data.turns, variables, records, frame.axes, isometries)
    )


class AugmentedCases(Sequence[EncodedCase]):
    """The original encoded cases, then their augmented cases, except those equal to a held-out case."""

    def __init__(
        self,
        group: SymmetryGroup,
        encoding: Encoding,
        records: Sequence[CaseRecord],
        encoded_cases: Sequence[EncodedCase],
        is_held_out: Callable[[EncodedCase], bool],
        postprocess: Callable[[EncodedCase], EncodedCase],
    ) -> None:
        """`postprocess` is applied to each augmented case; `encoded_cases` have passed through it already."""
        self._group = group
        self._encoding = encoding
        self._records = records
        self._originals = encoded_cases
        self._postprocess = postprocess
        self._mesh_tensors_by_key = dict[str, MeshTensors]()
        self._augmented: list[EncodedCase | tuple[int, int]] = []  # cached, or (case_index, isometry_index)
        remaining_bytes = MAX_CACHED_BYTES
        for case_index in range(len(records)):
            for isometry_index in range(len(group.isometries)):
                mesh_key, augmented = self._encode_augmented(case_index, isometry_index)
                if is_held_out(augmented):
                    continue
                if mesh_key not in self._mesh_tensors_by_key:
                    remaining_bytes -= _count_mesh_bytes(augmented.mesh_tensors)
                    if remaining_bytes >= 0:
                        self._mesh_tensors_by_key[mesh_key] = augmented.mesh_tensors
                remaining_bytes -= _count_tensor_bytes(augmented.inputs, augmented.targets)
                self._augmented.append(augmented if remaining_bytes >= 0 else (case_index, isometry_index))

    def __len__(self) -> int:
        return len(self._originals) + len(self._augmented)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        if index < len(self._originals):
            return self._originals[index]
        item = self._augmented[index - len(self._originals)]
        return item if isinstance(item, EncodedCase) else self._encode_augmented(*item)[1]

    def _encode_augmented(self, case_index: int, isometry_index: int) -> tuple[str, EncodedCase]:
        """Return an augmented case's mesh key and encoding. It reuses the original's adjacency."""
        record = self._group.augment_record(self._records[case_index], isometry_index)
        encoding = self._encoding
        if (mesh_tensors := self._mesh_tensors_by_key.get(record.case.mesh_key)) is None:
            original = self._originals[case_index].mesh_tensors
            axes = encoding.frame.axes
            if (graph := original.graph) is not None and (offsets := graph.edge_features) is not None:
                matrix = offsets.new_tensor(self._group.isometries[isometry_index].matrix[np.ix_(axes, axes)])
                graph = replace(graph, edge_features=offsets @ matrix.T)
            mesh_tensors = encoding.encode_nodes(
                record.case.geometry, original.order, graph, original.points.device
            )
        encoded_case = encoding.encode_solved_case(record.case, mesh_tensors, record.parameters)
        return record.case.mesh_key, self._postprocess(encoded_case)


def build_duplicate_detector(encoded_cases: Iterable[EncodedCase]) -> Callable[[EncodedCase], bool]:
    """Return a predicate that tests whether a case equals one of `encoded_cases`, in any node order."""
    descriptors = [_compute_descriptor(encoded_case) for encoded_case in encoded_cases]
    references = torch.stack(descriptors) if descriptors else None

    def is_duplicate(encoded_case: EncodedCase) -> bool:
        descriptor = _compute_descriptor(encoded_case)
        tolerance = _DUPLICATE_TOLERANCE * descriptor.norm()
        return references is not None and bool((references - descriptor).norm(dim=1).min() <= tolerance)

    return is_duplicate


def _compute_descriptor(encoded_case: EncodedCase) -> Tensor:
    """Return integrals of the inputs and targets against 8 random Fourier features, in any node order."""
    points = encoded_case.mesh_tensors.points
    weights = encoded_case.mesh_tensors.weights[:, None]
    targets = () if encoded_case.targets is None else (encoded_case.targets,)
    wave_vectors = 3 * torch.randn(points.shape[1], 8, generator=torch.Generator().manual_seed(0))
    weighted_values = weights * torch.cat([torch.ones_like(weights), encoded_case.inputs, *targets], 1)
    return ((points @ wave_vectors.to(points.device) + 1).sin().T @ weighted_values).flatten()


def _build_isometry(symmetry: Symmetry) -> Isometry:
    direction = np.array(symmetry.mirror or symmetry.rotate)
    fixed_point = np.array(symmetry.through)
    direction = direction / np.abs(direction).max()
    direction /= np.linalg.norm(direction)
    if symmetry.fold:  # Rodrigues' formula
        angle = 2 * np.pi / symmetry.fold
        cross_matrix = np.cross(np.eye(3), direction)
        matrix = np.eye(3) + np.sin(angle) * cross_matrix + (1 - np.cos(angle)) * cross_matrix @ cross_matrix
    else:
        matrix = np.eye(3) - 2 * np.outer(direction, direction)
    matrix = np.round(matrix, 14)
    return Isometry(matrix, fixed_point - matrix @ fixed_point)


def _describe_incompatibility(
    isometry: Isometry, frame: CoordinateFrame, centroid: np.ndarray, periods: np.ndarray
) -> str | None:
    """Return why `isometry` cannot be a symmetry of the meshes, or None. `periods` is [count, 3]."""
    normal_axes = [axis for axis in range(3) if axis not in frame.axes]
    if not np.allclose(isometry.matrix[normal_axes], np.eye(3)[normal_axes]):
        return (
            f"the meshes extend only along {' and '.join('xyz'[axis] for axis in frame.axes)}, and this "
            "symmetry flips them or moves them out of that subspace; mirror along one of those axes, or "
            "rotate about their normal"
        )
    if np.linalg.norm(isometry(centroid) - centroid) > _MAX_CENTROID_SHIFT * frame.half_size:
        return (
            "this symmetry moves the meshes away from all cases; set `through` to a point on the plane or "
            f"axis. Their centroid is [{', '.join(f'{value:.6g}' for value in centroid)}]"
        )
    transformed_periods = periods @ isometry.matrix.T
    nearest_translations = (transformed_periods @ np.linalg.pinv(periods)).round() @ periods
    if not np.allclose(nearest_translations, transformed_periods, rtol=0, atol=1e-4 * frame.half_size):
        return "this is no symmetry, since it changes the lattice of data.periods; remove it"
    return None


def _are_isometries_close(first: Isometry, second: Isometry, point: np.ndarray, length_scale: float) -> bool:
    has_same_matrix = np.allclose(first.matrix, second.matrix, rtol=0, atol=1e-3)
    return has_same_matrix and np.allclose(first(point), second(point), rtol=0, atol=1e-3 * length_scale)


def _count_mesh_bytes(mesh_tensors: MeshTensors) -> int:
    graph = mesh_tensors.graph
    edge_tensors = (graph.edge_features, graph.weights) if graph else ()  # each graph windows its weights
    return _count_tensor_bytes(
        mesh_tensors.points, mesh_tensors.geometry, mesh_tensors.weights, *edge_tensors
    )


def _count_tensor_bytes(*tensors: Tensor | None) -> int:
    return sum(tensor.nbytes for tensor in tensors if tensor is not None)
