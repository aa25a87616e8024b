import numpy as np
import pytest
import skfem
from hypothesis import given, settings
from hypothesis import strategies as st
from skfem.models.elasticity import lame_parameters, linear_elasticity

from gnocli.samples import bracket, darcy, elasticity, navier_stokes, plate
from gnocli.samples.dataset import PROBLEMS

create_rng = np.random.default_rng


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def find_end_facets(mesh, length):
    return [
        mesh.facets_satisfying(lambda x, position=position: np.isclose(x[0], position))
        for position in (0, length)
    ]


def test_bar_under_tension_matches_the_analytic_solution():
    mesh = skfem.MeshTet.init_tensor(np.linspace(0, 10, 11), *[np.linspace(0, 1, 3)] * 2)
    basis = skfem.Basis(mesh, skfem.ElementTetP2())
    displacement, stress = elasticity.solve_elasticity(
        basis, 200, *find_end_facets(mesh, 10), np.array([4.0, 0, 0])
    )
    assert displacement[:, 0].max() == pytest.approx(4 * 10 / 200, rel=0.01)
    is_far_from_clamp = basis.global_coordinates()[0] > 5
    assert elasticity.compute_von_mises(stress)[is_far_from_clamp] == pytest.approx(4, rel=1e-3)


def test_assembly_matches_scikit_fem():
    mesh = skfem.MeshTri().refined(2)
    clamped, loaded = find_end_facets(mesh, 1)
    actual, _ = elasticity.solve_elasticity(
        skfem.Basis(mesh, skfem.ElementTriP2()), 7, clamped, loaded, np.array([1, 2.0])
    )
    basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementTriP2()))
    stiffness = linear_elasticity(*lame_parameters(7, 0.3)).assemble(basis)
    load = skfem.LinearForm(lambda v, _: v[0] + 2 * v[1]).assemble(basis.boundary(loaded))
    assert (
        compute_relative_error(
            actual.ravel(), skfem.solve(*skfem.condense(stiffness, load, D=basis.get_dofs(clamped)))
        )
        < 1e-9
    )


def test_plate_displacement_converges():
    coarse, fine = (plate.solve_case(create_rng(5), resolution) for resolution in (30, 60))
    assert len(fine.points) > 2.5 * len(coarse.points)
    assert coarse.fields["displacement"].max() == pytest.approx(fine.fields["displacement"].max(), rel=0.01)


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_bracket_mesh_has_the_exact_volume_and_is_clamped_only_at_the_top(seed):
    shape = bracket.BracketShape.draw_random(create_rng(seed))
    solution = bracket.solve_case(create_rng(seed), PROBLEMS["bracket"].resolution_range[0])
    corners = solution.points[solution.cells]
    volumes = np.linalg.det(corners[:, 1:] - corners[:, :1]) / 6
    area = shape.length * shape.arm_width + (shape.height - shape.arm_width) * shape.leg_width
    area += (1 - np.pi / 4) * shape.fillet_radius**2 - np.pi * shape.hole_radius**2
    assert volumes.min() > 0
    assert volumes.max() > 5 * volumes.min()
    assert volumes.sum() == pytest.approx(area * shape.depth, rel=0.015)
    is_fixed = ~solution.fields["displacement"].any(1)
    assert np.array_equal(is_fixed, np.isclose(solution.points[:, 1], shape.height))


def test_bracket_displacement_converges():
    coarse, fine = (
        bracket.solve_case(create_rng(1), resolution).fields["displacement"] for resolution in (14, 22)
    )
    assert coarse[:, 1].min() == pytest.approx(fine[:, 1].min(), rel=0.02)


def test_darcy_flow_in_a_uniform_medium_has_the_series_value():
    u = darcy.solve_pressure(lambda x, y: np.full((len(y), len(x)), 2.0), 64)
    assert u[32, 32] == pytest.approx(0.0736713533 / 2, rel=3e-4)


def test_darcy_flow_in_a_varying_medium_converges_at_second_order():
    def compute_permeability(x, y):
        return 1 + 5 * x + y[:, None] ** 2

    basis = skfem.Basis(skfem.MeshQuad().refined(5), skfem.ElementQuad2())
    form = skfem.BilinearForm(lambda u, v, w: (1 + 5 * w.x[0] + w.x[1] ** 2) * (u.grad * v.grad).sum(0))
    load = skfem.LinearForm(lambda v, _: v).assemble(basis)
    elements = skfem.solve(*skfem.condense(form.assemble(basis), load, D=basis.get_dofs()))
    expected = basis.interpolator(elements)(np.array([[0.25], [0.5]]))[0]
    coarse, fine = (
        darcy.solve_pressure(compute_permeability, n)[n // 2, n // 4] - expected for n in (16, 32)
    )
    assert coarse / fine == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize("module", [darcy, navier_stokes])
def test_seed_gives_the_same_fields_at_every_resolution(module):
    coarse, fine = (module.solve_case(create_rng(2), resolution).fields for resolution in (9, 17))
    for name, values in coarse.items():
        assert compute_relative_error(values.reshape(9, 9), fine[name].reshape(17, 17)[::2, ::2]) < 1e-9


X, Y = np.meshgrid(*[2 * np.pi * np.arange(16) / 16] * 2)


def test_a_forced_taylor_green_vortex_relaxes_at_the_exact_rate():
    mode = np.sin(X) * np.sin(Y)
    rate = 8 * np.pi**2 * 0.01
    actual = navier_stokes.integrate_vorticity(mode, 0.5 * mode, 0.01, 2)
    assert (
        compute_relative_error(actual, mode * (np.exp(-2 * rate) + 0.5 * (1 - np.exp(-2 * rate)) / rate))
        < 1e-6
    )


def test_vorticity_advection_matches_the_analytic_rate():
    # w = cos X + cos 2Y has u = -sin 2Y / 4π and v = sin X / 2π, so ∂w/∂t = 3/2 sin X sin 2Y.
    initial = np.cos(X) + np.cos(2 * Y)
    change = navier_stokes.integrate_vorticity(initial, 0 * initial, 0, 1e-4) - initial
    assert compute_relative_error(change / 1e-4, 1.5 * np.sin(X) * np.sin(2 * Y)) < 1e-3


def test_flow_is_unchanged_on_a_grid_twice_as_fine():
    initial = navier_stokes.draw_vorticity(create_rng(0))
    flow_parameters = (navier_stokes.VISCOSITY, navier_stokes.DURATION)
    coarse = navier_stokes.integrate_vorticity(initial, navier_stokes.compute_forcing(64), *flow_parameters)
    fine = navier_stokes.integrate_vorticity(
        navier_stokes.resample_periodic(initial, 129)[:-1, :-1],
        navier_stokes.compute_forcing(128),
        *flow_parameters,
    )
    assert compute_relative_error(coarse, fine[::2, ::2]) < 1e-5
