"""Kernels in a tensor format: a small network for each variable, combined by CP, a tensor train or Tucker."""

# N nodes, B cases on one mesh, R rank, K channels of the kernel (1 or C)
# Each format contracts the receiver's factors and the sender's to κ = Σ_s left_s(x) right_s(y).

import torch
from torch import Tensor, nn

from gnocli.errors import InputError, suggest_name
from gnocli.nn.regions import Ball, WholeMesh
from gnocli.nn.validation import check_sizes
from gnocli.nn.variables import NodeVariables, build_mlp, get_variable_widths

FORMATS = ("cp", "tt", "tucker")


class FactorisedKernel(nn.Module):
    """∫ κ v, with κ one of these, without the factors of unused variables:

    cp      Σ_r X_r(x) A_r(a(x)) Y_r(y) B_r(a(y))
    tt      A(a(x)) X(x) Y(y) B(a(y)), a chain that crosses from receiver to sender at a single bond
    tucker  Σ core[p, q, r, s] A_p(a(x)) X_q(x) B_r(a(y)) Y_s(y)
    """

    def __init__(
        self,
        format: str,
        rank: int,
        position_width: int,
        a_width: int = 0,
        variables: int = 2,
        width: int = 64,
        depth: int = 1,
        channels: int = 1,
    ) -> None:
        super().__init__()
        if format not in FORMATS:
            raise InputError(f'unknown format "{format}"; {suggest_name(str(format), FORMATS)}')
        check_sizes(rank=rank, factor_width=width, factor_depth=depth)
        self.format = format
        self.rank = rank
        self.channels = channels
        term_count = rank ** {"cp": 1, "tt": variables - 1, "tucker": variables}[format]
        # κ starts near 1 in every format, so that a product of four factors neither vanishes nor explodes.
        initial_value = term_count ** (-1 / (variables + (format == "tucker")))

        def build_factor(input_width: int, size: int) -> nn.Module:
            last = nn.Linear(width, size * channels)
            nn.init.constant_(last.bias, initial_value)
            return nn.Sequential(*build_mlp(input_width, *[width] * depth), nn.GELU(), last)

        def build_side(x_width: int, *a_widths: int) -> nn.ModuleList:
            size = rank**2 if a_widths and format == "tt" else rank
            return nn.ModuleList([build_factor(x_width, size), *(build_factor(w, rank) for w in a_widths)])

        receiver_widths, sender_widths = get_variable_widths(variables, position_width, a_width)
        self.receiver = build_side(*receiver_widths)
        self.sender = build_side(*sender_widths)
        if format == "tucker":
            self.core = nn.Parameter(initial_value * (1 + torch.randn(term_count // rank, rank)))

    def forward(
        self, region: Ball | WholeMesh, receivers: NodeVariables, senders: NodeVariables, v: Tensor | None
    ) -> Tensor:
        left = self.compute_factors(self.receiver, receivers)
        right = self.compute_factors(self.sender, senders)
        if self.format == "tucker":
            right[0] = torch.einsum("sr,nbrk->nbsk", self.core, right[0])
            return region.integrate_kernel(_compute_outer_product(*left), _contract_factors(*right), v)
        combine = _contract_factors if self.format == "tt" else _multiply_factors
        return region.integrate_kernel(combine(*left), combine(*right), v)

    def compute_factors(self, networks: nn.ModuleList, nodes: NodeVariables) -> list[Tensor]:
        """Return the position's factor, [N, 1, R or R², K], and that of a, [N, B, R, K], if a is used."""
        values = zip(networks, (nodes.position, nodes.a), strict=False)
        return [network(value).unflatten(2, (-1, self.channels)) for network, value in values]


def _multiply_factors(position: Tensor, a: Tensor | None = None) -> Tensor:
    return position if a is None else position * a


def _compute_outer_product(position: Tensor, a: Tensor | None = None) -> Tensor:
    return position if a is None else (a[:, :, :, None] * position[:, :, None]).flatten(2, 3)


def _contract_factors(position: Tensor, a: Tensor | None = None) -> Tensor:
    """Apply the position's factor, as a matrix, to that of a."""
    if a is None:
        return position
    return torch.einsum("nbsrk,nbrk->nbsk", position.unflatten(2, (-1, a.shape[2])), a)
