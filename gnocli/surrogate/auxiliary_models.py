"""The models that accompany a network: the OOD detector, POD and the interval models."""

from dataclasses import dataclass, field

from gnocli.data.encoding import Encoding
from gnocli.surrogate.provenance import Provenance
from gnocli.surrogate.rom.pod import Pod
from gnocli.surrogate.uncertainty.intervals import IntervalModel
from gnocli.surrogate.uncertainty.ood import OodDetector
from gnocli.surrogate.uncertainty.shape_reference import ShapeReference


@dataclass(frozen=True, eq=False)
class AuxiliaryModels:
    ood_detector: OodDetector | None = None
    pod: Pod | None = None
    pod_intervals: IntervalModel | None = None
    network_intervals: IntervalModel | None = None
    # Of a network that reads the surface, in place of `network_intervals`
    part_intervals: dict[str, IntervalModel] = field(default_factory=dict)
    shape_reference: ShapeReference | None = None  # of such a network, in place of `ood_detector`
    provenance: Provenance = Provenance()

    def check_consistency(self, encoding: Encoding) -> None:
        """Raise a ValueError if these models, as read from a file, do not match `encoding` or each other."""
        if not (
            (self.ood_detector is None or self.ood_detector.is_consistent(encoding))
            and (self.pod is None or self.pod.is_consistent(encoding))
            and all(
                model.is_consistent(encoding)
                for model in (self.pod_intervals, self.network_intervals)
                if model
            )
            and all(
                model.is_consistent_with_part(encoding, part) for part, model in self.part_intervals.items()
            )
            and (self.shape_reference is None or self.shape_reference.is_consistent(encoding))
            and self.provenance.is_consistent(encoding)
        ):
            raise ValueError("its auxiliary models do not match its encoding")
        if self.pod_intervals and self.pod_intervals.factors.keys() != (
            self.pod.fields.keys() if self.pod else ()
        ):
            raise ValueError("its POD intervals are for other fields than its POD")
