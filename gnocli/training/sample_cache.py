"""The encoded cases that steps draw from: whole cases or samples of their nodes, in memory or spilled."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import call
from pathlib import Path

import numpy as np
import psutil
import torch

from gnocli.data.augmentation import AugmentedCases, SymmetryGroup, build_duplicate_detector
from gnocli.data.batch import EncodedCase
from gnocli.data.dataset import CaseRecord
from gnocli.data.loading import LoadedCase
from gnocli.data.mesh_graphs import extract_node_set
from gnocli.data.sampling import subsample_case
from gnocli.data.spill_store import LazySequence, SpillStore
from gnocli.errors import InputError
from gnocli.graphs import Graph
from gnocli.graphs.scale import choose_scale
from gnocli.surrogate.predictors import MeshEncoder
from gnocli.training.pools import PooledCases

_EDGE_BYTES = 32  # its sender, features and weights, and the same edge reversed
_SUSPICIOUS_DEGREE = 200  # with fewer neighbours the radius is no mistake, and the graphs may be spilled
_TOTAL_SAMPLES = 2048
_MIN_SAMPLES_PER_CASE = 4
_MAX_SAMPLES_PER_CASE = 32


@dataclass(frozen=True, eq=False)
class EncodedSplit:
    training: Sequence[EncodedCase]
    validation: Sequence[EncodedCase]
    augmented_count: int  # the cases that symmetries added to those of the fitted cases
    refit_count: int  # of the last entries of `training`, which come from the validation cases
    pooled_cases: PooledCases | None = None


class SampleCache:
    def __init__(
        self,
        mesh_encoder: MeshEncoder,
        transform: Callable[[EncodedCase], EncodedCase],
        cache_directory: Path | None,
        scratch_directory: Path | None,
        is_padded: bool,
    ) -> None:
        """`transform` is applied to every encoded case. `is_padded` is the network's `takes_padding`."""
        self._mesh_encoder = mesh_encoder
        self._encoding = mesh_encoder.encoding
        self._transform = transform
        self._cache_directory = cache_directory
        # A padded step copies the cases to its own tables, so they need not be on the device twice.
        self._case_encoder = copy(mesh_encoder)
        if is_padded:
            self._case_encoder.device = torch.device("cpu")
        memory_budget = None
        if mesh_encoder.device.type != "cpu":
            memory_budget = min(mesh_encoder.memory_bytes, psutil.virtual_memory().available // 4)
        self._store = SpillStore(scratch_directory, memory_budget)
        self._fetchers: dict[CaseRecord, Callable[[], EncodedCase]] = {}

    def encode_whole_cases(
        self,
        fitted: Sequence[CaseRecord],
        validation: Sequence[CaseRecord],
        test: Sequence[CaseRecord],
        group: SymmetryGroup,
        refitted: Sequence[CaseRecord],
    ) -> EncodedSplit:
        """`refitted` has the validation cases that a refit trains on."""
        records = [*fitted, *validation]
        fetchers_by_mesh: dict[str, Callable[[], EncodedCase]] = {}
        for record in records:
            case = record.case
            same_mesh = fetchers_by_mesh.get(case.mesh_key)
            mesh = (
                same_mesh().mesh_tensors
                if same_mesh
                else self._case_encoder.encode_mesh(case, self._cache_directory)
            )
            if mesh.graph and not fetchers_by_mesh and self._encoding.graph_scale.min_sender_weight is None:
                self._check_graph_memory(case, mesh.graph, len({each.case.mesh_key for each in records}))
            encoded_case = self._encoding.encode_solved_case(case, mesh, record.parameters)
            self._fetchers[record] = self._store_case(replace(encoded_case, case_name=record.name), same_mesh)
            fetchers_by_mesh.setdefault(case.mesh_key, self._fetchers[record])
        validation_cases = self._get_cases(validation)
        if not group.isometries:
            return EncodedSplit(self._get_cases([*fitted, *refitted]), validation_cases, 0, len(refitted))
        is_held_out = build_duplicate_detector(chain(validation_cases, map(self.encode_without_graph, test)))
        fitted_cases, refit_cases = (
            AugmentedCases(group, self._encoding, each, self._get_cases(each), is_held_out, self._transform)
            for each in (fitted, refitted)
        )
        fetchers = [
            partial(cases.__getitem__, index)
            for cases in (fitted_cases, refit_cases)
            for index in range(len(cases))
        ]
        augmented_count = len(fitted_cases) - len(fitted)
        return EncodedSplit(LazySequence(call, fetchers), validation_cases, augmented_count, len(refit_cases))

    def encode_samples(
        self,
        fitted: Sequence[CaseRecord],
        validation: Sequence[CaseRecord],
        test: Sequence[CaseRecord],
        group: SymmetryGroup,
        stride: float,
        refitted: Sequence[CaseRecord],
    ) -> EncodedSplit:
        """Draw several samples of one node in `stride` from each fitted case, and one from each other."""
        per_case = _TOTAL_SAMPLES // len(fitted) // (1 + len(group.isometries))
        per_case = min(max(per_case, _MIN_SAMPLES_PER_CASE), _MAX_SAMPLES_PER_CASE, int(2 * stride))

        held_out = (*validation, *test) if group.isometries else ()
        is_held_out = build_duplicate_detector(map(self.encode_without_graph, held_out))

        def iterate_augmented(records: Sequence[CaseRecord]) -> Iterator[CaseRecord]:
            yield from records
            for record in records:
                for isometry_index in range(len(group.isometries)):
                    augmented = group.augment_record(record, isometry_index)
                    if not is_held_out(self.encode_without_graph(augmented)):
                        yield augmented

        fetchers = self._store_samples(iterate_augmented(fitted), stride, per_case)
        refit_fetchers = self._store_samples(iterate_augmented(refitted), stride, per_case)
        return EncodedSplit(
            LazySequence(call, fetchers + refit_fetchers),
            LazySequence(call, self._store_samples(validation, stride, 1)),
            len(fetchers) // per_case - len(fitted),
            len(refit_fetchers),
        )

    def encode_record(self, record: CaseRecord) -> EncodedCase:
        """Return a case as the model predicts it."""
        if fetch := self._fetchers.get(record):
            return fetch()
        case = record.case
        return self._encoding.encode_case(case, self._mesh_encoder.prepare_mesh(case), record.parameters)

    def encode_without_graph(self, record: CaseRecord) -> EncodedCase:
        case = record.case
        mesh = self._encoding.encode_mesh(case, False, self._case_encoder.device, None, 1)
        return self._encoding.encode_solved_case(case, mesh, record.parameters)

    def _get_cases(self, records: Sequence[CaseRecord]) -> Sequence[EncodedCase]:
        return LazySequence(call, [self._fetchers[record] for record in records])

    def _store_samples(
        self, records: Iterable[CaseRecord], stride: float, per_case: int
    ) -> list[Callable[[], EncodedCase]]:
        generator = np.random.default_rng(0)
        encoder = self._case_encoder
        return [
            self._store_case(replace(sample, case_name=record.name))
            for record in records
            for sample in subsample_case(
                self._encoding, record, stride, per_case, encoder.reads_graph, encoder.device, generator
            )
        ]

    def _store_case(
        self, case: EncodedCase, same_mesh: Callable[[], EncodedCase] | None = None
    ) -> Callable[[], EncodedCase]:
        if (
            graph := case.mesh_tensors.graph
        ) and not same_mesh:  # computed now, so that they are stored with it
            _ = graph.windowed, graph.adjacency.reverse
        return self._store.store_value(
            self._transform(case), same_mesh, lambda each: [each.mesh_tensors] if same_mesh else []
        )

    def _check_graph_memory(self, case: LoadedCase, graph: Graph, mesh_count: int) -> None:
        """A radius that suits the memory for one mesh may still be too large for all of them."""
        byte_count = _EDGE_BYTES * graph.num_edges * mesh_count
        if (
            byte_count > psutil.virtual_memory().available
            and graph.num_edges > _SUSPICIOUS_DEGREE * graph.num_nodes
        ):
            suggested_radius = choose_scale([extract_node_set(case, self._encoding.read_options)]).radius
            raise InputError(
                f"{case.mesh.source}: a radius of {self._encoding.graph_scale.radius:g} gives each node "
                f"{graph.num_edges // graph.num_nodes:,} neighbours, and the cases' graphs "
                f"{byte_count / 1e9:,.0f} GB, more than fit in memory; check its units, and give a radius "
                f"near "
                f'{suggested_radius:.2g}, or "auto"'
            )
