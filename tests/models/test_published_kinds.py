from dataclasses import replace
from pathlib import Path

import pytest
import torch
from pydantic import ValidationError

from gnocli.bench.paper_memory import GridStep
from gnocli.errors import InputError
from gnocli.models import Widths, build_network
from gnocli.recipe.kinds import KINDS
from gnocli.recipe.load import load_recipe

CPU = torch.device("cpu")


def create_network(kind, inputs=1, **settings):
    torch.manual_seed(0)
    return build_network(KINDS[kind](kind=kind, **settings), Widths(2, inputs, 0, 1))


@pytest.mark.parametrize(
    ("kind", "settings", "published"),
    [
        ("gno", {}, 95_265),
        ("lr-gno", {}, 74_785),
        ("cp", {}, 74_725),
        ("tt", {}, 74_725),
        ("tucker", {}, 72_709),
        ("cp", {"factor_width": 16, "factor_depth": 2}, 24_293),
        ("cp", {"factor_depth": 3}, 141_285),
    ],
)
def test_parameter_counts_are_near_the_papers(kind, settings, published):
    assert sum(p.numel() for p in create_network(kind, **settings).parameters()) == pytest.approx(
        published, rel=0.04
    )


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in ("athena", "gno", "lr-gno", "cp", "fno")),
        ("gno", {"variables": 4, "full_kernel": True}),
        ("gno", {"times_v": False}),
        ("tt", {"variables": 3, "weights": "quadrature"}),
        ("tucker", {"variables": 4, "times_v": False}),
        ("cp", {"infinite_radius": True, "per_channel": True}),
        *(("fourier-graph", {"kernel": kernel, "grid": 5}) for kernel in ("cp", "tucker", "gno")),
    ],
    ids=str,
)
def test_shared_mesh_changes_no_output_or_gradient(kind, settings):
    model = create_network(kind, width=8, layers=2, **settings)
    batch = GridStep(6, 0.3, case_count=3).create_batch(CPU)
    shared = model(batch)
    separate = model(replace(batch, shared_mesh=False))
    torch.testing.assert_close(shared, separate)
    upstream = torch.randn_like(shared)
    parameters = list(model.parameters())
    gradients = (torch.autograd.grad(out, parameters, upstream) for out in (shared, separate))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_edgewise_gno_is_the_same_function():
    batch = GridStep(6, 0.3, case_count=3).create_batch(CPU)
    torch.testing.assert_close(create_network("gno", edgewise=True)(batch), create_network("gno")(batch))


@pytest.mark.parametrize("kind", ["athena", "gno", "lr-gno", "cp", "tucker"])
def test_a_network_converges_as_the_grid_is_refined(kind):
    model = create_network(kind, width=8, layers=2)
    outputs = []
    for side in (8, 16, 32):
        batch = GridStep(side, 0.3, case_count=1).create_batch(CPU)
        with torch.no_grad():
            out = model(replace(batch, inputs=(3 * batch.points[:, :1]).sin()))
        outputs.append(out.view(side, side)[:: side // 8, :: side // 8])
    coarse, middle, fine = outputs
    assert (fine - middle).norm() < 0.8 * (middle - coarse).norm()


def test_unsupported_points_and_settings_are_rejected():
    scattered = torch.rand(50, 2) * 2 - 1
    with pytest.raises(InputError, match="evenly spaced grid"):
        create_network("fno", width=2).check_points(scattered)
    hybrid = create_network("fourier-graph", width=2)
    hybrid.check_points(scattered * 1.1)
    with pytest.raises(InputError, match="beyond the latent grid"):
        hybrid.check_points(scattered * 2)
    with pytest.raises(InputError, match="input function"):
        create_network("cp", inputs=0, variables=3)
    with pytest.raises(ValidationError, match="needs times_v"):
        create_network("gno", full_kernel=True, times_v=False)


@pytest.mark.parametrize("name", ["athena", "gno", "cp", "paper/*"])
def test_shipped_recipes_build_their_networks(name):
    paths = sorted((Path(__file__).parents[2] / "recipes").glob(f"{name}.yaml"))
    assert paths
    for path in paths:
        settings = load_recipe(path).model
        assert settings.kind == name or not settings.geometry
        build_network(settings, Widths(2, 1, 0, 1))
