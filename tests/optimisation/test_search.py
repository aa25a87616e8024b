import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnocli.optimisation.design_space import DesignVariable
from gnocli.optimisation.pareto import find_front
from gnocli.optimisation.response_surface import fit_response_surface
from gnocli.optimisation.search import Sample, Search
from gnocli.optimisation.variables import decode_coordinate, encode_initial_value


def run_search(compute_responses, category_counts, objective_count, sample_count):
    """Return the objectives of the feasible samples. `compute_responses` gives the novelty first."""
    search = Search(category_counts, objective_count, seed=0)
    proposals = search.propose_start(np.full(len(category_counts), 0.5), 12)
    objectives = []
    for index in range(sample_count):
        proposal = proposals.pop() if proposals else search.propose_point([], index / sample_count)
        novelty, *responses = compute_responses(*proposal.point)
        search.add_sample(Sample(proposal.point, novelty, responses if novelty <= 1 else []))
        if novelty <= 1 and max(responses[objective_count:], default=0) <= 0:
            objectives.append(responses[:objective_count])
    return np.array(objectives)


def test_optimum_between_a_constraint_and_the_familiar_region_needs_few_samples():
    objectives = run_search(lambda x, y: (np.hypot(x, y), -x - y, x - 0.6), [0, 0], 1, 32)
    assert objectives.min() == pytest.approx(-1.4, abs=0.005)


def test_best_category_is_found():
    def compute_responses(x, coordinate):
        centre, offset = [(0.5, 0.1), (0.05, 0), (0.8, 0.2)][int(3 * coordinate)]
        return 0, 3 * (x - centre) ** 2 + offset

    assert run_search(compute_responses, [0, 3], 1, 32).min() < 0.002


def test_concave_front_is_covered():
    objectives = run_search(lambda x, y: (0, x, 1 - x**2 + y), [0, 0], 2, 40)
    first, second = objectives[find_front(objectives)].T
    assert np.diff(np.r_[0, first, 1]).max() < 0.15
    assert np.median(second - (1 - first**2)) < 0.005


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5))))
def test_front_has_each_non_dominated_row_once(rows):
    objectives = np.reshape(rows, (-1, 2)).astype(float)
    expected = {a for a in rows if not any(b != a and b[0] <= a[0] and b[1] <= a[1] for b in rows)}
    assert [rows[index] for index in find_front(objectives)] == sorted(expected)


@pytest.mark.parametrize("sample_count", [1, 2, 9])
def test_response_surface_accepts_collinear_samples(sample_count):
    features = np.linspace(0, 1, sample_count)[:, None] * [1, 2, 0]
    responses = np.sin(features[:, :1])
    predict_responses = fit_response_surface(features, responses, features[0], 20)
    assert predict_responses(features) == pytest.approx(responses, abs=1e-5)


@given(
    st.sampled_from([(-3, 2), (1e-9, 2e-9), (1e2, 1e7), (1e6, 1e6 + 1), (0.123456789, 0.2)]), st.floats(0, 1)
)
def test_values_stay_within_their_range_and_invert(bounds, coordinate):
    value = decode_coordinate(DesignVariable("x", *bounds), coordinate)
    assert bounds[0] <= value <= bounds[1]
    assert encode_initial_value(DesignVariable("x", *bounds, initial=value)) == pytest.approx(
        coordinate, abs=1e-4
    )
