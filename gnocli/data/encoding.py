"""The fitted mapping between a case in the user's units and a network's tensors. A model file stores it."""

# N nodes, T times, K components

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise, starmap
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gnocli.data.batch import EncodedCase, MeshTensors
from gnocli.data.constraints import (
    ConstrainedFields,
    Constraints,
    Fields,
    Neighbourhood,
    SignRule,
    impose_constraints,
)
from gnocli.data.coordinates import CoordinateFrame
from gnocli.data.loading import LoadedCase, ReadOptions
from gnocli.data.mesh_graphs import extract_node_set, load_or_build_graph, resolve_graph_scale
from gnocli.data.scaling import (
    MAX_CATEGORIES,
    InputScaling,
    StandardScaler,
    fit_sinh_transforms,
    sample_quantiles,
)
from gnocli.data.shape_encoding import ShapeEncoding
from gnocli.data.spill_store import LazySequence
from gnocli.data.variables import (
    Parameters,
    Variable,
    find_field,
    get_field_values,
    get_input_values,
    get_parameter_values,
    map_output_to_nodes,
)
from gnocli.errors import InputError, prefix_errors
from gnocli.graphs import Graph
from gnocli.graphs.adaptive_radius import create_subgraph_builder
from gnocli.graphs.scale import GraphScale
from gnocli.graphs.tiles import Tiles
from gnocli.meshes.geometry.features import Geometry, map_from_nodes, map_to_nodes

_CHUNK_SIZE = 32_768  # nodes whose features are held in float64 at once


@dataclass(frozen=True)
class Encoding:
    """Immutable statistics of the training cases, and the methods that encode and decode with them."""

    read_options: ReadOptions
    frame: CoordinateFrame
    graph_scale: GraphScale
    times: tuple[float, ...]  # of a time series, whose steps are separate output columns; else empty
    geometry_scaler: StandardScaler
    inputs: tuple[tuple[Variable, InputScaling], ...]
    outputs: tuple[tuple[Variable, StandardScaler], ...]
    sinh_transforms: tuple[
        tuple[int, float, float, float], ...
    ] = ()  # of the output columns that span decades
    shape: ShapeEncoding | None = None  # if the network reads the design's surface, and not the mesh
    constraints: Constraints = Constraints()  # on the predicted fields

    @property
    def parameter_names(self) -> list[str]:
        return [variable.name for variable, _ in self.inputs if variable.source == "table"]

    @property
    def category_names(self) -> tuple[str, ...]:
        return tuple(variable.name for variable, scaling in self.inputs if scaling.categories)

    @property
    def output_widths(self) -> list[int]:
        """The number of network output columns of each output field."""
        return [len(scaler.mean) for _, scaler in self.outputs]

    @property
    def output_columns(self) -> list[slice]:
        return list(starmap(slice, pairwise(accumulate(self.output_widths, initial=0))))

    @property
    def has_input_fields(self) -> bool:
        return any(variable.source != "table" for variable, _ in self.inputs)

    @property
    def network_widths(self) -> tuple[int, int, int]:
        """The numbers of coordinates, input columns and geometry features that the network reads."""
        input_width = sum(scaling.width for _, scaling in self.inputs)
        if self.shape:
            input_width += len(self.shape.extent_scaler.mean)
            return len(self.shape.frame.axes), input_width, len(self.shape.feature_scaler.mean)
        return (
            len(self.frame.axes),
            len(self.read_options.groups) + input_width,
            len(self.geometry_scaler.mean),
        )

    @property
    def part_names(self) -> list[str]:
        """The parts that have outputs, in the order of those; "" is the main mesh."""
        return list(dict.fromkeys(variable.part for variable, _ in self.outputs))

    def select_part(self, name: str) -> "Encoding":
        """Return a view with the outputs and read options of one part, for quantities, files and plots."""
        if not self.read_options.parts:
            return self
        outputs = tuple(output for output in self.outputs if output[0].part == name)
        return replace(self, read_options=self.read_options.select_part(name), outputs=outputs)

    def list_part_columns(self, name: str) -> list[int]:
        """Return the indices of the network's output columns that belong to one part."""
        parts = np.repeat([variable.part for variable, _ in self.outputs], self.output_widths)
        return np.flatnonzero(parts == name).tolist()

    def check_consistency(self) -> None:
        """Raise a ValueError if the attributes, as read from a model file, are mutually inconsistent."""
        frame = self.frame
        step_count = len(self.times) or 1
        scalers = [self.geometry_scaler]
        scalers += [scaling.scaler for _, scaling in self.inputs]
        scalers += [scaler for _, scaler in self.outputs]
        positive_values = [
            frame.half_size,
            frame.measure,
            self.graph_scale.radius,
            self.graph_scale.min_sender_weight or 1,
        ]
        positive_values += [*np.diff(self.times)]
        positive_values += [scaling.log_floor for _, scaling in self.inputs if scaling.log_floor is not None]
        rows = [frame.centre, *frame.lattice, *self.sinh_transforms, *self.read_options.periods]
        rows += [scaler.mean + scaler.std for scaler in scalers]
        if not (
            all(0 < value < np.inf for value in positive_values)
            and np.isfinite([value for row in rows for value in row]).all()
            and all(len(scaler.mean) == len(scaler.std) for scaler in scalers)
            and all(min(scaler.std, default=0) >= 0 for scaler in scalers)
            and list(frame.axes) == sorted({0, 1, 2} & set(frame.axes))
            and 1 <= frame.dim <= 3
            and 1 <= len(frame.axes) == len(frame.centre)
            and np.shape(frame.lattice) == (len(frame.axes),) * 2
            and np.linalg.cond(frame.lattice) < 1e12
            and frame.count_features(len(self.read_options.groups)) == len(self.geometry_scaler.mean)
            and all(
                scaling.accepts_component_count(variable.component_count) for variable, scaling in self.inputs
            )
            and self.outputs
            and all(
                variable.source != "table" and 0 < variable.component_count * step_count == len(scaler.mean)
                for variable, scaler in self.outputs
            )
            and all(0 <= column < sum(self.output_widths) for column, *_ in self.sinh_transforms)
            and set(self.part_names) <= {"", *(self.read_options.part_names if self.shape else ())}
            and (not self.shape or self.shape.is_consistent(self.output_widths, self.parameter_names))
        ):
            raise ValueError("its scaling does not fit its fields")
        self.constraints.check_consistency(
            [v for v, _ in self.inputs], [v for v, _ in self.outputs], step_count
        )

    def select_signs(self, case: LoadedCase | None, parameters: Parameters) -> list[SignRule]:
        """Return the sign constraints that hold for these inputs."""
        return self.constraints.select_signs([variable for variable, _ in self.inputs], case, parameters)

    def find_neighbourhoods(self, case: LoadedCase) -> list[Neighbourhood]:
        """Return the points of `case` on and near the regions with fixed values."""
        return self.constraints.find_neighbourhoods(case, [variable for variable, _ in self.outputs])

    def constrain_fields(self, case: LoadedCase, parameters: Parameters, fields: Fields) -> ConstrainedFields:
        return impose_constraints(fields, self.select_signs(case, parameters), self.find_neighbourhoods(case))

    def encode_mesh(
        self,
        case: LoadedCase,
        with_graph: bool,
        device: torch.device,
        cache: Path | None = None,
        tile_size: int = 0,
    ) -> MeshTensors:
        """Return the tensors of the case's mesh. Graphs are cached in the directory `cache`, if set.

        A non-zero `tile_size` prepares tiled inference with that many nodes per tile.
        """
        self.frame.check_case(case)
        node_set = extract_node_set(case, self.read_options)
        order = node_set.compute_morton_order()
        graph = None
        if tile_size:
            build_tile_graph = None
            if with_graph:
                with prefix_errors(case.mesh.source):
                    build_rows = create_subgraph_builder(node_set.reorder_nodes(order), self.graph_scale)

                def build_tile_graph(start: int, stop: int) -> Graph:
                    return self.encode_graph(build_rows(start, stop), device)

            tiles = Tiles(len(order), tile_size, build_tile_graph)
            return replace(self.encode_nodes(case.geometry, order, None, device), tiles=tiles)
        if (
            with_graph or self.graph_scale.min_sender_weight is None
        ):  # validates an explicit radius even if no graph is used
            graph = self.encode_graph(
                load_or_build_graph(case, node_set.reorder_nodes(order), self.graph_scale, cache), device
            )
        return self.encode_nodes(case.geometry, order, graph if with_graph else None, device)

    def encode_graph(self, raw_graph: Graph, device: torch.device) -> Graph:
        """Restrict the edge features to the frame's axes, and normalise the edge weights by its measure."""
        features = raw_graph.edge_features
        axes = self.frame.axes
        assert features is not None and raw_graph.weights is not None
        features = features[:, axes] if len(axes) < 3 else features
        return Graph(raw_graph.adjacency, features, raw_graph.weights / self.frame.measure).to(device)

    def encode_nodes(
        self, geometry: Geometry, order: np.ndarray, graph: Graph | None, device: torch.device
    ) -> MeshTensors:
        """Return the tensors of the nodes with the indices `order`."""
        frame = self.frame
        radius = self.graph_scale.radius

        def compute_in_chunks(width: int, compute_rows: Callable[[np.ndarray], np.ndarray]) -> Tensor:
            result = np.empty((len(order), width), np.float32)
            for start in range(0, len(order), _CHUNK_SIZE):
                result[start : start + _CHUNK_SIZE] = compute_rows(order[start : start + _CHUNK_SIZE])
            return torch.from_numpy(result).to(device)

        points = compute_in_chunks(len(frame.axes), lambda rows: frame.normalise_positions(geometry, rows))
        features = compute_in_chunks(
            len(self.geometry_scaler.mean),
            lambda rows: self.geometry_scaler.scale_values(
                frame.compute_geometry_features(geometry, radius, rows)
            ),
        )
        weights = _gather_tensor(geometry.weights / frame.measure, order, device)
        return MeshTensors(order, points, features, weights, graph)

    def encode_inputs(self, source: str, case: LoadedCase | None, parameters: Parameters) -> list[np.ndarray]:
        """Return each input's columns: one row for a parameter, or one for each node of `case`."""
        blocks = []
        for variable, scaling in self.inputs:
            is_parameter = variable.name in parameters or variable.source == "table"
            if is_parameter:
                values = get_parameter_values(source, variable, parameters)
            else:
                assert case
                location, values = get_field_values(case.mesh, variable)
            try:
                blocks.append(scaling.encode_values(values))
            except ValueError as error:
                raise InputError(f'{source}: "{variable.name}" {error}') from None
            if case and not is_parameter:
                blocks[-1] = map_to_nodes(case.mesh, case.geometry, blocks[-1], location)
        return blocks

    def encode_case(self, case: LoadedCase, mesh_tensors: MeshTensors, parameters: Parameters) -> EncodedCase:
        """Encode the inputs: group membership, then the columns of each input variable."""
        order = mesh_tensors.order
        blocks = [
            np.broadcast_to(block, (len(order), block.shape[1]))
            if len(block) == 1
            else block.take(order, axis=0)
            for block in (case.geometry.group_member, *self.encode_inputs(case.mesh.source, case, parameters))
        ]
        with np.errstate(over="ignore"):  # the non-finite prediction is rejected later
            inputs = np.concatenate(
                blocks, 1, np.empty((len(order), sum(block.shape[1] for block in blocks)), np.float32)
            )
        return EncodedCase(mesh_tensors, torch.from_numpy(inputs).to(mesh_tensors.points.device))

    def encode_solved_case(
        self, case: LoadedCase, mesh_tensors: MeshTensors, parameters: Parameters
    ) -> EncodedCase:
        """Encode the inputs and targets, with loss weights that make each output's error relative."""
        targets = []
        loss_weights = np.zeros((sum(self.output_widths), len(self.outputs)), np.float32)
        for index, ((variable, scaler), columns) in enumerate(
            zip(self.outputs, self.output_columns, strict=True)
        ):
            values = map_output_to_nodes(case, variable, self.times)
            loss_weights[columns, index] = compute_loss_weights(values, variable, np.square(scaler.std))
            targets.append(scaler.scale_values(values))
        inputs = self.encode_case(case, mesh_tensors, parameters).inputs
        scaled = _gather_tensor(np.hstack(targets), mesh_tensors.order, inputs.device)
        return EncodedCase(mesh_tensors, inputs, scaled, torch.from_numpy(loss_weights).to(inputs.device))

    def decode_fields(self, case: LoadedCase, order: np.ndarray, scaled: np.ndarray) -> dict[str, np.ndarray]:
        """Return each output as [rows, T, K] in physical units, on the mesh's points or cells.

        `scaled` is the network's output [N, columns], whose rows are the nodes `order`.
        """
        node_values = np.empty_like(scaled)
        node_values[order] = scaled
        fields = {}
        blocks = np.split(node_values, np.cumsum(self.output_widths)[:-1], axis=1)
        for (variable, scaler), block in zip(self.outputs, blocks, strict=True):
            assert variable.source != "table"
            values = map_from_nodes(case.geometry, scaler.unscale_values(block), variable.source)
            fields[variable.name] = values.reshape(len(values), -1, variable.component_count)
        return fields


def compute_loss_weights(values: np.ndarray, variable: Variable, variances: np.ndarray) -> np.ndarray:
    """Return the factors that divide an output's squared error by the squared deviations of `values`.

    `values` is [N, T K]. The errors are in units of the square roots of `variances`.
    """
    component_count = variable.component_count
    variation = values.reshape(-1, component_count).var(0).sum() * values.size / component_count
    typical_variation = variances.sum() * len(values)
    if not variation > 1e-12 * typical_variation:
        variation = typical_variation
    # The lower bound keeps a nearly constant case from dominating the loss.
    return variances / max(variation, 1e-4 * typical_variation) if typical_variation else 0 * variances


def fit_encoding(
    cases: Sequence[LoadedCase],
    parameters: Sequence[Parameters],
    read_options: ReadOptions,
    radius: float | str,
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    categories: Sequence[str],
    stride: float = 1,
) -> Encoding:
    """Fit every statistic to `cases`, which must exclude test cases. `stride` is the subsampling ratio."""
    distinct_cases = LazySequence(
        cases.__getitem__, list({case.mesh_key: index for index, case in enumerate(cases)}.values())
    )
    frame = CoordinateFrame.from_cases(distinct_cases, read_options.periods)
    for case in distinct_cases:
        frame.check_case(case)
    graph_scale = resolve_graph_scale(distinct_cases, read_options, radius, stride)
    # On a single mesh, stencil features would only identify the nodes, and tie the model to that mesh.
    is_remeshed = len({len(case.geometry.adjacency) for case in distinct_cases}) > 1
    frame = replace(frame, has_stencil_features=is_remeshed and not read_options.periods)
    features = (
        frame.compute_geometry_features(
            case.geometry, graph_scale.radius, _sample_node_indices(case.geometry)
        )
        for case in distinct_cases
    )
    geometry_scaler = StandardScaler.from_blocks(features, noise=1e-3)
    times = _select_times(cases) if read_options.time == "all" else ()
    scalings = []

    def get_case_values(variable: Variable, index: int) -> np.ndarray:
        return get_input_values(cases[index], variable, parameters[index])

    for variable in inputs:
        blocks = LazySequence(partial(get_case_values, variable), range(len(cases)))
        categorical = variable.name in categories or _is_categorical(cases[0], variable, blocks)
        scalings.append((variable, InputScaling.from_blocks(variable.name, blocks, categorical)))
    scalers = [
        (variable, StandardScaler.from_blocks(map_output_to_nodes(case, variable, times) for case in cases))
        for variable in outputs
    ]
    sinh_transforms = fit_sinh_transforms(
        np.vstack([_sample_target_quantiles(case, scalers, times) for case in cases])
    )
    return Encoding(
        read_options,
        frame,
        graph_scale,
        times,
        geometry_scaler,
        tuple(scalings),
        tuple(scalers),
        sinh_transforms,
    )


def _sample_node_indices(geometry: Geometry) -> np.ndarray:
    node_count = len(geometry.weights)
    if node_count <= 4 * _CHUNK_SIZE:
        return np.arange(node_count)
    return np.random.default_rng(0).integers(node_count, size=_CHUNK_SIZE)


def _sample_target_quantiles(
    case: LoadedCase, scalers: Sequence[tuple[Variable, StandardScaler]], times: Sequence[float]
) -> np.ndarray:
    blocks = (scaler.scale_values(map_output_to_nodes(case, variable, times)) for variable, scaler in scalers)
    return np.hstack(list(map(sample_quantiles, blocks)))


def _is_categorical(first_case: LoadedCase, variable: Variable, blocks: Sequence[np.ndarray]) -> bool:
    """Whether the input is text in a table, or an integer field with few values, such as a material id."""
    if (
        variable.source == "table"
        or (field := find_field(first_case.mesh, variable.name, variable.source)) is None
    ):
        return blocks[0].dtype.kind == "U"
    if field[2].dtype.kind not in "iu" or variable.component_count > 1:
        return False
    return (
        len({value for block in blocks for value in np.unique(block)[: MAX_CATEGORIES + 1]}) <= MAX_CATEGORIES
    )


def _select_times(cases: Sequence[LoadedCase]) -> tuple[float, ...]:
    """Return the times of the case with the median step count. The other cases are interpolated to them."""
    median_case = cases[sorted(range(len(cases)), key=lambda index: len(cases[index].steps))[len(cases) // 2]]
    times = tuple(step.time or 0.0 for step in median_case.steps)
    if len(times) < 2 or (np.diff(times) <= 0).any():
        raise InputError(
            f"{median_case.mesh.source}: holds no series of increasing times; remove `time: all`"
        )
    return times


def _gather_tensor(array: np.ndarray, order: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(array.astype(np.float32, "C").take(order, axis=0)).to(device)
