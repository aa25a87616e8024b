"""What a model records of its training run, to tell its own cases and their solutions from others."""

# n cases

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gnocli.data.dataset import Dataset
from gnocli.data.encoding import Encoding
from gnocli.data.fingerprints import (
    compute_case_fingerprint,
    compute_parameter_fingerprint,
    match_fingerprints,
)
from gnocli.data.loading import LoadedCase
from gnocli.data.screening import compute_case_statistics
from gnocli.data.variables import PREDICTION_MARK, Parameters
from gnocli.errors import InputError
from gnocli.meshes.io.snapshots import get_recorded_time


@dataclass(frozen=True, eq=False)
class Provenance:
    """The defaults describe a model of format 1, which recorded none of this."""

    is_finished: bool = True
    case_names: tuple[str, ...] = ()
    case_fingerprints: np.ndarray | None = None  # [n, 2, S] of the mesh, the input fields and the outputs
    parameter_fingerprints: np.ndarray | None = None  # [n, 2, parameters]
    table_columns: tuple[str, ...] = ()
    field_names: tuple[str, ...] = ()  # of the first case
    solver_statuses: tuple[str, ...] = ()
    has_end_times: bool = False  # every case was solved to a time above zero

    @classmethod
    def from_dataset(cls, dataset: Dataset, is_finished: bool, start: "Provenance | None") -> "Provenance":
        """`start` is that of a fine-tuned model's starting point, whose cases the model has seen too."""
        last_steps = (record.case.steps[-1] for record in dataset.cases)
        statuses, times = zip(*((c.solver_status, get_recorded_time(c)) for c in last_steps), strict=True)
        first = dataset.cases[0].case.mesh
        provenance = cls(
            is_finished,
            tuple(record.name for record in dataset.cases),
            dataset.case_fingerprints,
            np.array([compute_parameter_fingerprint(record.parameters) for record in dataset.cases]),
            dataset.table_columns,
            (*first.point_fields, *first.cell_fields),
            tuple(sorted(set(statuses))),
            all((time or 0) > 0 for time in times),
        )
        if start is None or start.case_fingerprints is None:
            return provenance
        return replace(
            provenance,
            case_names=provenance.case_names + start.case_names,
            case_fingerprints=_concatenate_arrays(provenance.case_fingerprints, start.case_fingerprints),
            parameter_fingerprints=_concatenate_arrays(
                provenance.parameter_fingerprints, start.parameter_fingerprints
            ),
        )

    def is_consistent(self, encoding: Encoding) -> bool:
        cases = self.case_fingerprints
        parameters = self.parameter_fingerprints
        if cases is None or parameters is None:
            return cases is parameters
        expected = (len(self.case_names), 2, len(encoding.parameter_names))
        return cases.ndim == 3 and cases.shape[:2] == expected[:2] and parameters.shape == expected

    def find_training_cases(self, case: LoadedCase, encoding: Encoding) -> list[int]:
        """Return the indices of the training cases that have this mesh, these input fields and this
        solution.
        """
        if self.case_fingerprints is None:
            return []
        try:
            fingerprint = compute_case_fingerprint(
                case, [v for v, _ in encoding.inputs], [v for v, _ in encoding.outputs]
            )
        except InputError:  # it lacks a field
            return []
        if fingerprint.shape != self.case_fingerprints.shape[1:]:
            return []
        return np.flatnonzero(match_fingerprints(fingerprint, self.case_fingerprints)).tolist()

    def has_other_parameters(self, indices: Sequence[int], parameters: Parameters) -> bool:
        """Whether `parameters` differ from those of each of these training cases."""
        if not indices or self.parameter_fingerprints is None:
            return False
        stored = self.parameter_fingerprints[list(indices)]
        fingerprint = compute_parameter_fingerprint(parameters)
        return fingerprint.shape != stored.shape[1:] or not match_fingerprints(fingerprint, stored).any()

    def explain_missing_solution(self, case: LoadedCase, encoding: Encoding) -> str | None:
        """Return why the outputs that a case holds are no solution; None if they are one."""
        last = case.steps[-1]
        if PREDICTION_MARK in last.field_data:  # its truth, if any, has been checked
            return None
        status = last.solver_status
        if status == "stopped" and status not in self.solver_statuses:
            return "crashed or was stopped before its end"
        names = [variable.name for variable, scaler in encoding.outputs if any(scaler.std)]
        fields = compute_case_statistics(case.steps, names, {}).fields
        if (
            (status == "unsolved" and status not in self.solver_statuses)
            or (self.has_end_times and get_recorded_time(last) == 0)
            or (fields and all(field.is_uniform for field in fields.values()))
        ):
            return "is unsolved: it holds only initial or uniform values"
        return None


def _concatenate_arrays(*arrays: np.ndarray | None) -> np.ndarray:
    return np.concatenate([array for array in arrays if array is not None])
