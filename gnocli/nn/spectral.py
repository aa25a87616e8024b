"""The Fourier neural operator's integral, and detection of the regular grid that it requires."""

# B cases, C channels; fields on a grid are [n_1, ..., n_d, B, C]

import math

import torch
from torch import Tensor, nn

from gnocli.errors import InputError
from gnocli.runtime.devices import get_widest_float

GRID_TOLERANCE = 0.01  # of the spacing
MAX_WEIGHTS = 20_000_000


class SpectralKernel(nn.Module):
    """A convolution: each Fourier mode with |k| < `modes` on every axis has a complex C x C matrix.

    `padding` appends that fraction of zeros to each axis, so that the convolution does not wrap around.
    """

    def __init__(self, channels: int, dimension: int, modes: int, padding: float) -> None:
        super().__init__()
        self.modes = modes
        self.padding = padding
        # A real field needs only half of the last axis.
        mode_counts = [2 * modes - 1] * (dimension - 1) + [modes]
        if (size := 2 * math.prod(mode_counts) * channels**2) > MAX_WEIGHTS:
            raise InputError(
                f"{modes} modes and {channels} channels in {dimension}D are {size:,} weights per layer, over "
                f"{MAX_WEIGHTS:,}; lower model.modes (an axis of n nodes resolves n / 2 modes)"
            )
        self.weight = nn.Parameter(torch.randn(*mode_counts, channels, channels, 2) / (2 * channels))

    def forward(self, v: Tensor) -> Tensor:
        shape = v.shape[:-2]
        axes = list(range(-len(shape), 0))
        padded_shape = [round(n * (1 + self.padding)) for n in shape]
        v = v.movedim((-2, -1), (0, 1)).to(self.weight.dtype)
        spectrum = torch.fft.rfftn(v, padded_shape, axes)
        weight = torch.view_as_complex(self.weight)
        # A coarse grid resolves fewer modes.
        resolved_counts = [min(self.modes, (n + 1) // 2) for n in padded_shape]
        spectrum = spectrum[..., : resolved_counts[-1]]
        weight = weight.narrow(-3, 0, resolved_counts[-1])
        for axis, count in zip(axes[:-1], resolved_counts, strict=False):
            spectrum = torch.cat(
                [spectrum.narrow(axis, 1 - count, count - 1), spectrum.narrow(axis, 0, count)], axis
            )
            weight = weight.narrow(axis - 2, self.modes - count, 2 * count - 1)
        spectrum = (spectrum.movedim((0, 1), (-2, -1)).contiguous() @ weight).movedim((-2, -1), (0, 1))
        for axis, count, n in zip(axes[:-1], resolved_counts, padded_shape, strict=False):
            negative, positive = spectrum.split([count - 1, count], axis)
            zeros_shape = list(spectrum.shape)
            zeros_shape[axis] = n - spectrum.shape[axis]
            spectrum = torch.cat([positive, spectrum.new_zeros(zeros_shape), negative], axis)
        out = torch.fft.irfftn(spectrum, padded_shape, axes)
        return out[(..., *map(slice, shape))].movedim((0, 1), (-2, -1))


def find_grid(points: Tensor) -> tuple[list[int], Tensor]:
    """Return the shape of the regular grid that the points fill, and each point's row-major index in it."""
    offsets = points.to(get_widest_float(points.device)) - points.amin(0)
    ordered = offsets.sort(0).values
    widest_gap = ordered.diff(dim=0, prepend=ordered[:1]).amax(0)
    intervals = (ordered[-1] / widest_gap).nan_to_num(0).round()
    indices = (offsets / ordered[-1] * intervals).nan_to_num(0)
    shape = [int(count) + 1 for count in intervals]
    if math.prod(shape) == len(points) and (indices - indices.round()).abs().max() < GRID_TOLERANCE:
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        flat_indices = (indices.round().long() * torch.tensor(strides, device=points.device)).sum(1)
        if flat_indices.bincount().max() == 1:
            return shape, flat_indices
    raise InputError(
        f"the kind fno needs a full, evenly spaced grid along the axes, and these {len(points):,} nodes are "
        "not one; use model.kind=fourier-graph or auto, which take any mesh"
    )
