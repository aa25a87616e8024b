"""What a model keeps of its training cases, to tell whether a new design is like them."""

from gnocli.data.shape_encoding import extract_case_surface
from gnocli.data.spill_store import LazySequence
from gnocli.surrogate.auxiliary_models import AuxiliaryModels
from gnocli.surrogate.uncertainty.ood import OodDetector
from gnocli.surrogate.uncertainty.shape_reference import fit_shape_reference
from gnocli.training.setup import TrainingSetup


def fit_references(setup: TrainingSetup) -> AuxiliaryModels:
    """Return auxiliary models with only the `shape_reference` or the `ood_detector`."""
    encoding = setup.encoding
    records = setup.dataset.cases
    if encoding.shape is None:
        pairs = LazySequence(lambda record: (record.case, record.parameters), records)
        return AuxiliaryModels(ood_detector=OodDetector.from_cases(pairs, encoding))
    frame = encoding.shape.frame
    cases = LazySequence(lambda record: record.case, records)
    surfaces = LazySequence(lambda case: extract_case_surface(case, frame), cases)
    rows = [record.parameters for record in records]
    return AuxiliaryModels(shape_reference=fit_shape_reference(surfaces, rows, frame, encoding, cases))
