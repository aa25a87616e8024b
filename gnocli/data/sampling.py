"""Node subsampling of a large case: one node per cluster, with the cluster's quadrature weight."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from gnocli.data.batch import EncodedCase, MeshTensors
from gnocli.data.dataset import CaseRecord
from gnocli.data.encoding import Encoding
from gnocli.data.mesh_graphs import build_case_graph, extract_node_set
from gnocli.graphs.clusters import Clusters


def subsample_case(
    encoding: Encoding,
    record: CaseRecord,
    stride: float,
    sample_count: int,
    with_graph: bool,
    device: torch.device,
    rng: np.random.Generator,
) -> Iterator[EncodedCase]:
    """Yield `sample_count` samples of one node in `stride`, which estimate the case's integrals and loss."""
    case = record.case
    encoding.frame.check_case(case)
    clusters = Clusters.from_nodes(extract_node_set(case, encoding.read_options), stride)
    sampled_nodes, node_sets = zip(*(clusters.sample_nodes(rng) for _ in range(sample_count)), strict=True)
    mesh_tensors = encoding.encode_nodes(case.geometry, np.concatenate(sampled_nodes), None, device)
    concatenated = encoding.encode_solved_case(case, mesh_tensors, record.parameters)
    assert concatenated.targets is not None and concatenated.loss_weights is not None
    weights = torch.from_numpy(clusters.weights / encoding.frame.measure).to(mesh_tensors.weights)
    loss_weights = concatenated.loss_weights * (len(clusters.node_indices) / len(weights))
    chunks = (
        tensor.chunk(sample_count)
        for tensor in (mesh_tensors.points, mesh_tensors.geometry, concatenated.inputs, concatenated.targets)
    )
    for order, node_set, points, geometry_features, inputs, targets in zip(
        sampled_nodes, node_sets, *chunks, strict=True
    ):
        graph = (
            encoding.encode_graph(build_case_graph(case, node_set, encoding.graph_scale), device)
            if with_graph
            else None
        )
        sample_tensors = MeshTensors(order, points, geometry_features, weights, graph)
        yield replace(
            concatenated,
            mesh_tensors=sample_tensors,
            inputs=inputs,
            targets=targets,
            loss_weights=loss_weights,
        )
