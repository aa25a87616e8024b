"""POD with scikit-learn's Gaussian process: on the parameters, or on shape modes too, which is MMGP.

The kernel, the mode counts and the restarts are those of PLAID's MMGP benchmark for Rotor37.
"""

# n training cases, m test cases

import warnings
from collections.abc import Callable
from time import monotonic

import numpy as np
from scipy.optimize import minimize
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from gnocli.bench.baselines.morphing import Morphing, compute_morphings
from gnocli.data.dataset import CaseRecord, Dataset
from gnocli.data.encoding import Encoding
from gnocli.data.variables import map_output_to_nodes
from gnocli.errors import InputError
from gnocli.meshes.geometry.features import map_from_nodes
from gnocli.surrogate.prediction import Prediction

MAX_INPUT_MODES = 40
MAX_OUTPUT_MODES = 80
START_COUNT = 5  # of the likelihood's maximisation
CASE_RANGE = (3, 2000)  # the likelihood's gradient takes n^2 values per input and per output mode
_MIN_VARIANCE_RATIO = 1e-8  # of a retained input mode to the first


def predict_test_cases(
    dataset: Dataset, encoding: Encoding, use_shape: bool, seconds: float, seed: int
) -> list[Prediction]:
    """Fit all the training cases, optimising hyperparameters for about `seconds` at most.

    `use_shape` adds the modes of the node coordinates and of the input fields to the parameters.

    Raises:
        InputError: with the reason, if the method does not apply.
    """
    count = len(dataset.cases)
    if not CASE_RANGE[0] <= count <= CASE_RANGE[1]:
        raise InputError(f"it takes {CASE_RANGE[0]} to {CASE_RANGE[1]:,} cases, and there are {count:,}")
    if not (use_shape or encoding.parameter_names):
        raise InputError("data.inputs names no column of a table")
    records = [*dataset.cases, *dataset.test]
    cases = [record.case for record in records]
    morphings = compute_morphings(cases[:count], cases[count:], encoding.frame)
    vectors = [
        _list_input_vectors(record, morphing, encoding, use_shape)
        for record, morphing in zip(records, morphings, strict=True)
    ]
    inputs = np.hstack([_reduce_inputs(np.array(block), count) for block in zip(*vectors, strict=True)])
    if not inputs.size:
        raise InputError("all the training cases have the same inputs")
    predictions = [Prediction(case, encoding, {}) for case in cases[count:]]
    for variable, _ in encoding.outputs:
        assert variable.source != "table"
        snapshots = np.array(
            [
                morphing.map_to_reference(map_output_to_nodes(case, variable, encoding.times))
                for case, morphing in zip(cases[:count], morphings[:count], strict=True)
            ]
        )
        predicted = _regress_snapshots(inputs, snapshots, seconds / len(encoding.outputs), seed)
        for prediction, morphing, values in zip(predictions, morphings[count:], predicted, strict=True):
            rows = map_from_nodes(
                prediction.case.geometry, morphing.map_from_reference(values), variable.source
            )
            prediction.fields[variable.name] = rows.reshape(len(rows), -1, variable.component_count)
    return predictions


def _list_input_vectors(
    record: CaseRecord, morphing: Morphing, encoding: Encoding, use_shape: bool
) -> list[np.ndarray]:
    """Return each column of the parameters and, if `use_shape`, each node field on the reference mesh."""
    case = record.case
    vectors = []
    node_fields = [encoding.frame.normalise_positions(case.geometry)]
    for block in encoding.encode_inputs(case.mesh.source, case, record.parameters):
        if len(block) == 1:
            vectors += list(block.T)
        else:
            node_fields.append(block)
    return vectors + [morphing.map_to_reference(field).ravel() for field in node_fields if use_shape]


def _reduce_inputs(vectors: np.ndarray, training_count: int) -> np.ndarray:
    """Return the modal coefficients of `vectors` [n + m, D], in standard deviations of the first mode."""
    training = vectors[:training_count]
    if np.ptp(training, axis=0).max() <= 1e-9 * np.abs(training).max():
        return vectors[:, :0]
    pca = PCA(min(MAX_INPUT_MODES, *training.shape), svd_solver="full").fit(training)
    variances = pca.explained_variance_
    return pca.transform(vectors)[:, variances > _MIN_VARIANCE_RATIO * variances[0]] / np.sqrt(variances[0])


def _regress_snapshots(inputs: np.ndarray, snapshots: np.ndarray, seconds: float, seed: int) -> np.ndarray:
    """Map the inputs [n + m, P] and the training snapshots [n, ...] to the test snapshots [m, ...]."""
    count = len(snapshots)
    flat = snapshots.reshape(count, -1)
    if not np.ptp(flat, axis=0).any():
        return snapshots[:1].repeat(len(inputs) - count, 0)
    deadline = monotonic() + seconds
    generator = np.random.default_rng(seed)

    def check_deadline(_: np.ndarray) -> None:
        if monotonic() > deadline:
            raise StopIteration

    def maximise_likelihood(
        objective: Callable, start: np.ndarray, bounds: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Restarts perturb the logarithms in `start`; scikit-learn's own are uniform over all of `bounds`."""
        results = []
        for index in range(START_COUNT):
            initial = start + bool(index) * generator.normal(size=len(start))
            results.append(minimize(objective, initial, jac=True, bounds=bounds, callback=check_deadline))
            if monotonic() > deadline:
                break
        best = min(results, key=lambda result: result.fun)
        return best.x, best.fun

    pca = PCA(min(MAX_OUTPUT_MODES, count - 1, flat.shape[1]), svd_solver="full")
    coefficients = pca.fit_transform(flat)
    scale = coefficients.std()
    matern = Matern(np.full(inputs.shape[1], 3.0), (1e-2, 1e4), nu=2.5)
    kernel = ConstantKernel(1.0, (1e-3, 1e6)) * matern + WhiteKernel(1e-2, (1e-8, 10))
    process = GaussianProcessRegressor(kernel, optimizer=maximise_likelihood)
    with warnings.catch_warnings(
        action="ignore", category=ConvergenceWarning
    ):  # an unused input is at a bound
        process.fit(inputs[:count], coefficients / scale)
    predicted = scale * process.predict(inputs[count:]).reshape(-1, pca.n_components_)
    return pca.inverse_transform(predicted).reshape(-1, *snapshots.shape[1:])
