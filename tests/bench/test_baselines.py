from dataclasses import replace
from importlib import import_module

import pytest
import torch

from gnocli.bench.baselines.mesh_graph_net import MeshGraphNet, MeshGraphNetSettings
from gnocli.bench.baselines.published import BASELINES
from gnocli.bench.baselines.transolver import Transolver, TransolverSettings
from gnocli.graphs import Batch, radius_graph
from gnocli.models import Widths


def create_batch(cases, shared_mesh=False):
    """A case is [nodes, 6]: points, inputs and geometry."""
    points, inputs, geometry = torch.cat(cases).split([2, 1, 3], 1)
    offsets = (0, *torch.tensor([len(case) for case in cases]).cumsum(0).tolist())
    graphs = tuple(radius_graph(case[:, :2], 0.4) for case in cases)
    return Batch(points, inputs, geometry, torch.ones(len(points)), offsets, graphs, shared_mesh)


def import_transformers():
    pytest.importorskip("physicsnemo", reason="needs the extra `physicsnemo`")
    return import_module("gnocli.bench.baselines.transformers")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_folded_transolver_equals_that_of_physicsnemo():
    torch.manual_seed(0)
    widths = Widths(2, 1, 3, 2)
    size = {"width": 12, "layers": 2, "heads": 3, "slices": 5, "expansion": 1}
    library = import_transformers().Transolver(widths, True, **size)
    folded = Transolver(TransolverSettings(**size), widths)
    model = library.model
    pairs = [(folded.lift, model.preprocess), (folded.project, model.blocks[-1].ln_mlp2)]
    for block, source in zip(folded.blocks, model.blocks, strict=True):
        attention = block.attention
        attention.temperature.data.copy_(torch.tensor([[0.2], [0.9], [7.0]]))
        source.Attn.temperature.data.copy_(attention.temperature)
        pairs += [
            (block.norm, source.ln_1),
            (block.mlp, source.ln_mlp1),
            (attention.slice_projection, source.Attn.in_project_x),
            (attention.values, source.Attn.in_project_fx),
            (attention.slices, source.Attn.in_project_slice),
            (attention.qkv, source.Attn.qkv_project),
            (attention.out, source.Attn.out_linear),
        ]
    for module, other in pairs:
        for parameter, other_parameter in zip(module.parameters(), other.parameters(), strict=True):
            other_parameter.data.copy_(parameter)
    batch = create_batch([torch.rand(40, 6), torch.rand(7, 6)])
    torch.testing.assert_close(folded(batch), library(batch))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("key", ["transolver", "flare", "geotransolver"])
def test_physicsnemo_network_is_independent_of_the_batch(key):
    import_transformers()
    torch.manual_seed(0)
    baseline = BASELINES[key]
    network = baseline.network_factory(Widths(2, 1, 3, 2), True, baseline.sizes[1])
    case = torch.rand(30, 6)
    expected = network(create_batch([case]))
    for other_count in (17, 30):
        output = network(create_batch([torch.rand(other_count, 6), case]))
        torch.testing.assert_close(output[other_count:], expected)


@pytest.mark.parametrize(
    ("kind", "settings"), [(Transolver, TransolverSettings), (MeshGraphNet, MeshGraphNetSettings)]
)
def test_network_is_nonlocal_permutation_equivariant_and_independent_of_the_batch(kind, settings):
    torch.manual_seed(0)
    network = kind(settings(width=8, layers=2), Widths(2, 1, 3, 2))
    case = torch.rand(30, 6)
    other_case = torch.rand(17, 6)
    permutation = torch.randperm(30)
    unbatched_output = network(create_batch([case]))
    same_mesh_case = torch.cat([case[:, :2], torch.rand(30, 4)], 1)
    torch.testing.assert_close(network(create_batch([other_case, case]))[17:], unbatched_output)
    torch.testing.assert_close(
        network(create_batch([same_mesh_case, case], shared_mesh=True))[30:], unbatched_output
    )
    torch.testing.assert_close(network(create_batch([case[permutation]])), unbatched_output[permutation])

    inputs = case[:, 2:3].clone().requires_grad_()
    network(replace(create_batch([case]), inputs=inputs))[0, 0].backward()
    assert inputs.grad[1:].any()
    assert all(parameter.grad is not None for parameter in network.parameters())
