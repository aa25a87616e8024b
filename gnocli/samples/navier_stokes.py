"""Forced flow on the periodic unit square: ∂w/∂t + u·∇w = ν Δw + f, for the vorticity w = ∂v/∂x - ∂u/∂y."""

import math

import numpy as np
from scipy import fft

from gnocli.samples.solution import Solution, build_grid_solution

VISCOSITY = 1e-3
DURATION = 10.0
GRID_SIZE = 64  # nodes along a side of the solver's grid, whose Fourier series is evaluated at any resolution
COURANT = 0.8
MAX_TIME_STEP = 0.1


def solve_case(rng: np.random.Generator, resolution: int) -> Solution:
    initial = draw_vorticity(rng)
    final = integrate_vorticity(initial, compute_forcing(GRID_SIZE), VISCOSITY, DURATION)
    return build_grid_solution(
        {
            "initial_vorticity": resample_periodic(initial, resolution),
            "vorticity": resample_periodic(final, resolution),
        }
    )


def draw_vorticity(rng: np.random.Generator) -> np.ndarray:
    """Return a Gaussian field of mean zero and covariance 2 · 7³ (49 - Δ)^-2.5, indexed [y, x]."""
    kx, ky, mode_mask = _compute_wavenumbers(GRID_SIZE)
    deviation = math.sqrt(2 * 7**3) * (49 + kx**2 + ky**2) ** -1.25
    return fft.irfft2(fft.rfft2(rng.normal(size=(GRID_SIZE, GRID_SIZE))) * GRID_SIZE * deviation * mode_mask)


def compute_forcing(grid_size: int) -> np.ndarray:
    phase = 2 * np.pi * np.add.outer(np.arange(grid_size), np.arange(grid_size)) / grid_size
    return 0.1 * (np.sin(phase) + np.cos(phase))


def integrate_vorticity(
    vorticity: np.ndarray, force: np.ndarray, viscosity: float, duration: float
) -> np.ndarray:
    """Pseudo-spectral in space; in time, Runge-Kutta of order four with the diffusion integrated exactly."""
    grid_size = len(vorticity)
    kx, ky, mode_mask = _compute_wavenumbers(grid_size)
    k_squared = kx**2 + ky**2
    to_velocity = 1j * np.stack([ky, -kx]) / np.where(mode_mask, k_squared, np.inf)
    to_grid = np.concatenate([to_velocity, 1j * np.stack([kx, ky])])
    source = fft.rfft2(force)

    def compute_rate(w: np.ndarray) -> np.ndarray:
        u, v, w_x, w_y = fft.irfft2(to_grid * w)
        return source - mode_mask * fft.rfft2(u * w_x + v * w_y)

    w = fft.rfft2(vorticity)
    remaining_time = duration
    while remaining_time > 0:
        speed = np.abs(fft.irfft2(to_velocity * w)).sum(0).max()
        time_step = min(remaining_time, COURANT / max(grid_size * speed, COURANT / MAX_TIME_STEP))
        decay = np.exp(-viscosity * k_squared * time_step / 2)
        a = compute_rate(w)
        b = compute_rate(decay * (w + time_step / 2 * a))
        c = compute_rate(decay * w + time_step / 2 * b)
        d = compute_rate(decay * (decay * w + time_step * c))
        w = decay * (decay * (w + time_step / 6 * a) + time_step / 3 * (b + c)) + time_step / 6 * d
        remaining_time -= time_step
    return fft.irfft2(w)


def resample_periodic(values: np.ndarray, resolution: int) -> np.ndarray:
    """Evaluate the Fourier series of periodic values on a grid that includes both ends of each axis."""
    grid_size = len(values)
    fourier_basis = np.exp(
        2j * np.pi * np.outer(np.linspace(0, 1, resolution), fft.fftfreq(grid_size, 1 / grid_size))
    )
    return (fourier_basis @ fft.fft2(values, norm="forward") @ fourier_basis.T).real


def _compute_wavenumbers(grid_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return kx, ky and a mask that excludes the mean and the modes that products alias into (the 2/3
    rule).
    """
    nx, ny = np.meshgrid(fft.rfftfreq(grid_size, 1 / grid_size), fft.fftfreq(grid_size, 1 / grid_size))
    max_index = np.maximum(nx, np.abs(ny))
    return 2 * np.pi * nx, 2 * np.pi * ny, (max_index > 0) & (max_index < grid_size / 3)
