"""Small directories of solved cases, written with meshio so that our own writer is not on both sides."""

import meshio
import numpy as np
import yaml

QUICK = ["training.steps=4", "model.width=16", "model.layers=1", "training.report=false"]


def build_square(n=6, seed=None, scale=1.0, shift=0.0, gain=1.0):
    """Triangles on the unit square; a seed scales it along x and moves the inner points."""
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, n)] * 2, indexing="ij"), -1).reshape(-1, 2)
    if seed is not None:
        rng = np.random.default_rng(seed)
        inner = ((grid > 0) & (grid < 1)).all(1)
        grid[inner] += rng.uniform(-0.2, 0.2, (inner.sum(), 2)) / n
        grid[:, 0] *= rng.uniform(0.8, 1.2)
    corner = np.arange(n * n).reshape(n, n)[:-1, :-1].ravel()
    triangles = np.r_[np.c_[corner, corner + n, corner + 1], np.c_[corner + n + 1, corner + 1, corner + n]]
    x, y = grid.T
    source = np.sin(3 * x + gain) * y
    fields = {"a": source, "p": gain * x * x + y + source, "v": np.c_[y * gain, -x, 0 * x]}
    cell_data = {"k": [fields["p"][triangles].mean(1)], "material": [(x[triangles].mean(1) > 0.5) * 7]}
    return meshio.Mesh(np.c_[grid, 0 * x] * scale + shift, [("triangle", triangles)], fields, cell_data)


def write_study(directory, make=lambda seed: build_square(seed=seed), cases=6, tests=2, suffix="vtu", **data):
    """Write train/, test/ and a recipe, and return the recipe's path."""
    for split, seeds in (("train", range(cases)), ("test", range(100, 100 + tests))):
        (directory / split).mkdir(parents=True, exist_ok=True)
        for seed in seeds:
            make(seed).write(directory / split / f"case_{seed}.{suffix}")
    recipe = {"data": {"cases": "train", "test": "test" if tests else None, "outputs": ["p"], **data}}
    (directory / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return directory / "recipe.yaml"
