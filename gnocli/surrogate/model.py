"""A trained model, with all that it needs to predict in physical units."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from gnocli.data.batch import EncodedCase
from gnocli.data.case_parameters import read_case_parameters
from gnocli.data.loading import GeometryCache, LoadedCase
from gnocli.data.shape_encoding import EncodedShape
from gnocli.data.spill_store import LazySequence
from gnocli.data.variables import Parameters
from gnocli.errors import InputError, join_names, match_name, prefix_errors, warn_user
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.meshes.surfaces.cad import is_surface_mesh
from gnocli.meshes.surfaces.surface import Surface, SurfaceFrame
from gnocli.recipe.quantity_file import load_quantity_file
from gnocli.runtime.devices import choose_device, get_memory_budget
from gnocli.runtime.torch_state import use_torch_defaults
from gnocli.surrogate.design_vector import build_design_vector
from gnocli.surrogate.network_runner import NetworkRunner
from gnocli.surrogate.output import (
    CaseOutput,
    build_output,
    convert_output,
    flatten_estimate,
    warn_unfamiliar,
    warn_unfinished,
)
from gnocli.surrogate.parameters import parse_parameters, select_case_parameters
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.predictors import (
    MeshEncoder,
    NetworkPredictor,
    PodPredictor,
    Predictor,
    PredictorResult,
    build_refusal,
    check_finite,
)
from gnocli.surrogate.prefetch import PrefetchedResult
from gnocli.surrogate.quantities.evaluator import Estimate, Quantities
from gnocli.surrogate.sensitivity.derivatives import compute_sensitivities, resolve_quantity_names
from gnocli.surrogate.sensitivity.maps import add_sensitivities
from gnocli.surrogate.serialization import MODEL_FILE, ModelParts, load_model, save_model
from gnocli.surrogate.shape_predictor import ShapePredictor
from gnocli.surrogate.summary import check_columns
from gnocli.surrogate.surfaces.design import SurfaceDesign
from gnocli.surrogate.surfaces.loading import (
    Source,
    build_source,
    build_surface_error,
    get_source_name,
    load_sources,
)
from gnocli.surrogate.surfaces.prediction import SurfacePrediction
from gnocli.surrogate.surfaces.queries import Query, QueryMesh, build_query
from gnocli.surrogate.uncertainty.mesh_reference import MeshComparison
from gnocli.surrogate.uncertainty.ood import OodResult

AnyPrediction = Prediction | SurfacePrediction
RowPredictor = Callable[[Sequence[Parameters], bool], Sequence[AnyPrediction]]  # as `Surrogate.predict_rows`

_FRD_FIELDS = {"DISP", "STRESS", "TOSTRAIN", "NDTEMP", "FORC", "FLUX"}  # as only CalculiX names them


class Surrogate:
    """Predicts the fields that it was trained on, for any mesh that has its inputs.

    `gnocli.train` and `Surrogate.load` return one. It does not change after its construction.
    """

    def __init__(
        self,
        parts: ModelParts,
        device: torch.device,
        memory: float | None = None,
        quantities: Quantities | None = None,
    ) -> None:
        auxiliary = parts.auxiliary_models
        self.parts = parts
        self.device = device
        self.encoding = parts.encoding
        self.network = None if parts.network is None else parts.network.to(device)
        self.quantities = quantities or parts.quantities
        self.provenance = auxiliary.provenance
        self.ood_detector = auxiliary.ood_detector
        self.mesh_reference = self.ood_detector.mesh_reference if self.ood_detector else None
        self.shape_reference = auxiliary.shape_reference
        memory_bytes = get_memory_budget(device, memory)
        self.mesh_encoder = MeshEncoder(
            self.encoding, None if self.encoding.shape else self.network, device, memory_bytes
        )
        predictors: list[Predictor] = []  # each output comes from the first that gives it
        if auxiliary.pod:
            predictors.append(PodPredictor(self.encoding, auxiliary.pod, auxiliary.pod_intervals))
        self.shape_predictor = None
        if self.network is not None and self.encoding.shape:
            self.shape_predictor = ShapePredictor(
                self.encoding, self.network, auxiliary.part_intervals, memory_bytes
            )
            predictors.append(self.shape_predictor)
        elif self.network is not None:
            runner = NetworkRunner(self.network, memory_bytes)
            predictors.append(NetworkPredictor(self.encoding, runner, auxiliary.network_intervals))
        self.predictors = tuple(predictors)
        self._geometry_cache = GeometryCache()

    @classmethod
    @use_torch_defaults()
    def load(
        cls,
        path: str | os.PathLike[str],
        device: str | torch.device = "auto",
        memory: float | None = None,
        quantities: str | os.PathLike[str] | None = None,
    ) -> Surrogate:
        """Open a stored model.

        Args:
            path: A model file, or the run directory that holds one.
            device: "cpu", "cuda", "cuda:N", "mps", or "auto" for a CUDA GPU where there is one.
            memory: The working memory in GB. A mesh that needs more is predicted in tiles.
            quantities: A YAML file of further quantities. `save` omits them.

        Raises:
            InputError: The file is missing, damaged or of a newer format, the device does not exist, or a
                quantity is invalid.
        """
        path = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
        parts = load_model(path)
        extended = None
        if quantities is not None:
            definitions = load_quantity_file(Path(quantities))
            with prefix_errors(quantities):
                extended = parts.quantities.add_definitions(definitions)
                check_columns(extended, parts.encoding)
        return cls(parts, choose_device(device), memory, extended)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file atomically, replacing any file at `path`."""
        save_model(Path(path), self.parts)

    @use_torch_defaults()
    def predict(
        self, mesh: Any, /, at: Any = None, slice: Any = None, sensitivity: Any = None, **values: float | str
    ) -> Any:
        """Predict the fields and quantities of one design.

        Args:
            mesh: A path, a meshio mesh or a PyVista mesh, with the model's input fields and groups. For a
                model that reads the surface, it may be a CAD surface.
            at: Where to evaluate the volume fields: a path, a mesh, or an array [N, 3] or [N, 2].
            slice: A plane on which to evaluate them, such as "z=0.05".
            sensitivity: The name Q of a quantity, or a list of them. Adds the field Q_sensitivity, and
                dQ/dNAME and shape_modes in `field_data`. If the model has an input called `at`, `slice` or
                `sensitivity`, that keyword sets the input.
            **values: Each parameter by name, or one value for the whole of an input field. With any, a
                solution stored in the mesh is not taken for the truth.

        Returns:
            A PyVista UnstructuredGrid with the points and cells of `mesh`, or of `at` or the slice; a
            MultiBlock for a volume and its patches; for a time series, a list with one for each time. An
            output is [points or cells] or [points or cells, components], and NaN outside the domain. The
            quantities are in `field_data`.

        Raises:
            InputError: The mesh cannot be read, an input is missing or unknown, a shape parameter
                contradicts the mesh, or the model cannot predict from a surface or at other points.

        Warns:
            GnoWarning: The case is unfamiliar, and so has no intervals, or training did not finish.
        """
        keywords, parameters = self._parse_keywords(mesh, values, at=at, slice=slice, sensitivity=sensitivity)
        names = resolve_quantity_names(self, keywords.pop("sensitivity", ()), bool(keywords))
        prediction = self._predict_design(mesh, keywords, parameters, checks_shape=True)
        output = self.build_output(
            prediction, self.compute_estimates(prediction), bool(prediction.parameters)
        )
        output = add_sensitivities(output, prediction, compute_sensitivities(self, prediction, names))
        self._warn_unreliable(prediction)
        return convert_output(output)

    @use_torch_defaults()
    def predict_quantities(
        self, mesh: Any, /, sensitivity: Any = None, **values: float | str
    ) -> dict[str, float]:
        """Predict only the quantities, which is faster. Arguments, errors and warnings are as for `predict`.

        Returns:
            Each quantity that has a value, by name; with an interval, also NAME_low and NAME_high.
            With `sensitivity`, also dQ/dNAME for each numeric parameter.
        """
        keywords, parameters = self._parse_keywords(mesh, values, sensitivity=sensitivity)
        names = resolve_quantity_names(self, keywords.get("sensitivity", ()))
        prediction = self._predict_design(mesh, {}, parameters, checks_shape=True)
        estimates = self.compute_estimates(prediction)
        derivatives = compute_sensitivities(self, prediction, names, with_maps=False).columns
        self._warn_unreliable(prediction)
        return {
            key: float(value) for item in estimates.items() for key, value in flatten_estimate(*item).items()
        } | derivatives

    @use_torch_defaults()
    def familiarity(
        self, mesh: Any, /, at: Any = None, slice: Any = None, **values: float | str
    ) -> OodResult | None:
        """Compare a design with the training cases. The arguments are those of `predict`.

        Returns:
            An object with `familiar` (bool), `score` (above 1 is unfamiliar) and `reasons` (strings).

        Raises:
            InputError: The mesh cannot be read, or an input is missing or unknown.
        """
        keywords, parameters = self._parse_keywords(mesh, values, at=at, slice=slice)
        return self._predict_design(mesh, keywords, parameters, checks_shape=False).familiarity

    @property
    def surface_objection(self) -> str:
        """Why the model cannot predict from a surface or at other points, and what to do; empty if it can."""
        if self.encoding.has_input_fields:
            cause = "it has input fields; train it again without them in data.inputs, and with"
        elif self.shape_predictor is None:
            cause = "it reads the solver's mesh; train it again with"
        else:
            return ""
        return (
            f"cannot predict from a surface, or with --at or --slice, because {cause} model.senders=surface"
        )

    def check_query(self) -> None:
        if self.surface_objection:
            raise InputError(f"the model {self.surface_objection}")

    def load_sources(
        self, paths: Sequence[Path], accepts_surfaces: bool = True
    ) -> Iterator[Source | InputError]:
        """Yield each file as a solver's mesh or as a CAD surface or, instead, its error."""
        frame = self._surface_frame if accepts_surfaces else None
        options = self.encoding.read_options
        if _FRD_FIELDS & {
            *self.provenance.field_names,
            *(output.name for output, _ in self.encoding.outputs),
        }:
            # Groups divide a surface's quadrature, so a model that was trained without any gets none.
            has_groups = not self.mesh_reference or self.mesh_reference.group_names
            options = replace(
                options,
                expands_decks=self.encoding.frame.dim == 3,
                ignores_deck_sets=bool(self.encoding.shape) and not has_groups,
            )
        return load_sources(paths, options, frame, self._geometry_cache)

    def load_source(self, mesh: Any, accepts_surfaces: bool = True) -> Source:
        if isinstance(mesh, str | os.PathLike):
            [source] = self.load_sources([Path(mesh)], accepts_surfaces)
            if isinstance(source, InputError):
                raise source
            return source
        options = self.encoding.read_options
        frame = self._surface_frame if accepts_surfaces else None
        return build_source(
            [convert_to_mesh(mesh, None, options.part_names)], options, frame, self._geometry_cache
        )

    def load_case(self, mesh: Any) -> LoadedCase:
        return cast(LoadedCase, self.load_source(mesh, accepts_surfaces=False))

    def prepare_design(
        self, source: Source, query: Query | None = None, prefetched: PrefetchedResult | None = None
    ) -> RowPredictor:
        """Return the function that predicts `source` under rows of parameters, which share its work."""
        if isinstance(source, LoadedCase) and query is None:
            self.quantities.build_functionals(source)
            return partial(self.predict_rows, source, prefetched=prefetched)
        assert self.shape_predictor
        case = source if isinstance(source, LoadedCase) else None
        if case:
            self._check_case(case)
        design = SurfaceDesign(self.shape_predictor, self._encode_shape(source), case)
        get_query_mesh = cache(partial(QueryMesh, design, query))

        def predict_rows(rows: Sequence[Parameters], checks_shape: bool) -> list[SurfacePrediction]:
            if checks_shape:
                self._check_shape_parameters(source, rows)
            design.expect_rows(rows)
            return [SurfacePrediction(design, row, self.shape_reference, get_query_mesh) for row in rows]

        return predict_rows

    def compute_estimates(self, prediction: AnyPrediction) -> dict[str, Estimate]:
        if isinstance(prediction, SurfacePrediction):
            return prediction.compute_estimates(self.quantities)
        return self.quantities.compute_estimates(prediction)

    def build_output(
        self,
        prediction: AnyPrediction,
        estimates: dict[str, Estimate],
        has_overrides: bool,
        times: Sequence[float] = (),
    ) -> CaseOutput:
        if isinstance(prediction, SurfacePrediction):
            return prediction.build_output(estimates, self.provenance, times)
        return build_output(prediction, estimates, self.provenance, has_overrides, times)

    def predict_case(
        self, case: LoadedCase, parameters: Parameters, prefetched: PrefetchedResult | None = None
    ) -> Prediction:
        return self.predict_rows(case, [parameters], prefetched=prefetched)[0]

    def predict_rows(
        self,
        case: LoadedCase,
        rows: Sequence[Parameters],
        checks_shape: bool = False,
        prefetched: PrefetchedResult | None = None,
    ) -> list[Prediction]:
        """Predict one mesh under each row of parameters, as one batch.

        With `checks_shape`, a parameter that contradicts the mesh is refused; without, the case is
        unfamiliar. `prefetched` is the network's result for a single row.
        """
        self._check_case(case)
        self._check_parts(case)
        encoded_cases: Sequence[EncodedCase] = LazySequence(partial(self.encode_case, case), rows)
        encoded = prefetched.encoded if prefetched else None
        if self.shape_predictor:  # only POD's intervals read the mesh's tensors
            self.shape_predictor.encode_shape(case, cast(EncodedShape | None, encoded))
            self._encode_shape(case)
        else:
            encoded_cases = [cast(EncodedCase, encoded)] if encoded else list(encoded_cases)
        if checks_shape:
            self._check_shape_parameters(case, rows)
        results: list[dict[Predictor, PredictorResult]] = [{} for _ in rows]
        for predictor in self.predictors:
            if not all(self._is_complete(case, row_results) for row_results in results):
                if prefetched and predictor.name == NetworkPredictor.name:
                    new_results = [prefetched.result]
                else:
                    new_results = predictor.predict_fields(case, rows, encoded_cases)
                for row_results, result in zip(results, new_results, strict=True):
                    row_results[predictor] = result
        return [
            self._combine_results(case, parameters, partial(encoded_cases.__getitem__, index), results[index])
            for index, parameters in enumerate(rows)
        ]

    def encode_case(self, case: LoadedCase, parameters: Parameters) -> EncodedCase:
        return self.encoding.encode_case(case, self.mesh_encoder.prepare_mesh(case), parameters)

    @property
    def shape_parameter_names(self) -> list[str]:
        """The parameters that the training cases' shapes determine."""
        reference = self.shape_reference or self.mesh_reference
        return [parameter.name for parameter in reference.shape_parameters] if reference else []

    @property
    def shape_mode_count(self) -> int:
        """The number of independent ways in which the training cases' surfaces differ; 0 if it reads none."""
        return len(self.shape_reference.modes.projection) if self.shape_reference else 0

    def infer_shape_parameters(self, source: Source) -> MeshComparison | None:
        """Return the comparison that has the values which the shape implies, if the model has any."""
        if self.shape_parameter_names and self.shape_reference:
            return self.shape_reference.compare_surface(self._get_surface(source))
        if self.shape_parameter_names and self.mesh_reference and isinstance(source, LoadedCase):
            return self.mesh_reference.compare_mesh(source, self.encoding)
        return None

    @property
    def _surface_frame(self) -> SurfaceFrame | None:
        return self.encoding.shape.frame if self.encoding.shape and not self.surface_objection else None

    def _parse_keywords(
        self, mesh: Any, values: Parameters, **keywords: Any
    ) -> tuple[dict[str, Any], Parameters]:
        """Return those of `keywords` that are set and name no input, and the parameters."""
        input_names = [variable.name for variable, _ in self.encoding.inputs]
        unset_names = set(input_names) - {match_name(key, input_names) for key in values}
        for key, value in keywords.items():
            if value is not None and match_name(key, input_names) in unset_names:
                values = {**values, key: value}
                keywords[key] = None
        parameters = parse_parameters(self.encoding, values)
        missing_names = [name for name in self.encoding.parameter_names if name not in parameters]
        if missing_names and isinstance(mesh, str | os.PathLike):
            [stored] = read_case_parameters([Path(mesh)], self.encoding.read_options.layout)
            parameters.update(select_case_parameters(self.encoding, stored, missing_names))
        if missing_names := [name for name in missing_names if name not in parameters]:
            raise InputError(
                f"the model needs a value for {', '.join(missing_names)}; pass each as a keyword argument, "
                f"such as {missing_names[0]}=VALUE"
            )
        return {key: value for key, value in keywords.items() if value is not None}, parameters

    def _predict_design(
        self, mesh: Any, keywords: Mapping[str, Any], parameters: Parameters, checks_shape: bool
    ) -> AnyPrediction:
        if keywords:
            self.check_query()
        query = build_query(keywords.get("at"), keywords.get("slice"))
        return self.prepare_design(self.load_source(mesh), query)([parameters], checks_shape)[0]

    def _warn_unreliable(self, prediction: AnyPrediction) -> None:
        warn_unfinished(self.provenance)
        warn_unfamiliar([(prediction.source, prediction.familiarity)], self.quantities.fallback_names)

    def _check_case(self, case: LoadedCase) -> None:
        try:
            self.encoding.frame.check_case(case)
        except InputError as error:
            if self.surface_objection and case.mesh.dimension in (1, 2):
                raise InputError(f"{error}. The model {self.surface_objection}") from None
            if (frame := self._surface_frame) and is_surface_mesh(case.mesh, frame):  # only in an evaluation
                raise build_surface_error(case.mesh.source) from None
            raise

    def _check_parts(self, case: LoadedCase) -> None:
        """Warn of the outputs whose parts `case` lacks, or raise an InputError if no output remains."""
        missing_outputs = [v for v, _ in self.encoding.outputs if v.part and v.part not in case.parts]
        if not missing_outputs:
            return
        message = (
            f"{case.mesh.source}: has no patch, block or group for the outputs "
            f"{join_names([variable.name for variable in missing_outputs])}"
        )
        if len(missing_outputs) == len(self.encoding.outputs):
            raise InputError(f"{message}; name its parts as in the training cases")
        warn_user(f"{message}, so they and their quantities are omitted")

    def _check_shape_parameters(self, source: Source, rows: Sequence[Parameters]) -> None:
        if comparison := self.infer_shape_parameters(source):
            with prefix_errors(get_source_name(source)):
                for parameters in rows:
                    comparison.check_parameters(parameters)

    def _encode_shape(self, source: Source) -> EncodedShape:
        """The network and the familiarity share one quadrature."""
        assert self.shape_predictor and self.encoding.shape
        if isinstance(source, LoadedCase):
            shape = self.shape_predictor.encode_checked_shape(source)
        else:
            shape = EncodedShape(source, self.encoding.shape)
        if self.shape_reference:
            self.shape_reference.prepare_surface(shape.surface, shape.features.quadrature)
        return shape

    def _get_surface(self, source: Source) -> Surface:
        return self._encode_shape(source).surface if isinstance(source, LoadedCase) else source

    def _is_complete(self, case: LoadedCase, results: dict[Predictor, PredictorResult]) -> bool:
        names = {name for result in results.values() for name in result.fields}
        return all(v.name in names for v, _ in self.encoding.outputs if not v.part or v.part in case.parts)

    def _combine_results(
        self,
        case: LoadedCase,
        parameters: Parameters,
        get_encoded_case: Callable[[], EncodedCase],
        results: dict[Predictor, PredictorResult],
    ) -> Prediction:
        if not self._is_complete(case, results):
            raise build_refusal(case, next((result.objection for result in results.values()), None))
        sources = {name: predictor for predictor in reversed(results) for name in results[predictor].fields}

        def compute_uncertainty() -> dict[str, np.ndarray]:
            widths: dict[str, np.ndarray] = {}
            for predictor, result in results.items():
                half_widths: Mapping[str, np.ndarray] = result.half_widths
                if predictor.intervals and predictor in sources.values():
                    fields = self.encoding.constrain_fields(
                        case, parameters, result.fields
                    )  # as in calibration
                    half_widths = predictor.intervals.compute_half_widths(
                        case, self.encoding, get_encoded_case(), fields
                    )
                widths |= {name: width for name, width in half_widths.items() if sources[name] is predictor}
            return {name: check_finite(case.mesh.source, width) for name, width in widths.items()}

        warnings = tuple(result.warning for result in results.values() if result.warning)
        return Prediction(
            case,
            self.encoding,
            {name: results[predictor].fields[name] for name, predictor in sources.items()},
            frozenset(name for name, predictor in sources.items() if predictor.name == PodPredictor.name),
            compute_uncertainty,
            partial(self._assess_familiarity, case, parameters, warnings),
            parameters,
            partial(
                build_design_vector,
                self.encoding,
                parameters,
                self.shape_reference,
                partial(self._get_surface, case),
            ),
        )

    def _assess_familiarity(
        self, case: LoadedCase, parameters: Parameters, warnings: tuple[str, ...]
    ) -> OodResult | None:
        result = self.ood_detector.assess_case(case, self.encoding, parameters) if self.ood_detector else None
        if self.shape_reference:
            result = self.shape_reference.assess_design(self._get_surface(case), parameters, case)
        if result and warnings:
            return replace(result, score=result.score + result.familiar, reasons=(*result.reasons, *warnings))
        return result
