"""Write a tiny model and checkpoint of every variant: `python -m tests.formats.make_variants DIRECTORY`.

`variants-format1` was written by commit 3d66c1e. Never write it again: its files must always open.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from gnocli import Surrogate, train
from gnocli.recipe.load import load_recipe
from gnocli.training import ensembling
from gnocli.training.network_stage import TrainingMonitor
from gnocli.training.run import run_training
from tests.studies import build_square

CASE_COUNT = 18
STEP_COUNT = 40
RECIPE = f"""\
data: {{cases: cases, table: cases.csv, inputs: [a, material, gain, alloy], outputs: [p]}}
quantities: {{peak: {{max: p}}}}
training: {{steps: {STEP_COUNT}, batch_size: 2, validation: 0.2, report: false}}
"""
_STACK = ["model.width=2", "model.layers=1"]
_KERNEL = [*_STACK, "model.embedding=4"]
_FACTORS = [*_KERNEL, "model.rank=2", "model.factor_width=2"]
_DEFAULT = ["model.width=4", "model.hidden=4", "model.layers=1", "model.heads=1", "model.rank=2"]
_DEFAULT += ["model.local_width=2", "model.wave_width=2", "model.members=1"]
_NETWORK = ["model.kind=local-global", *_DEFAULT]
VARIANTS = {
    "local-global": [*_NETWORK, "model.local_layers=1", "model.modes=2", "training.validation=0.5"],
    "athena": ["model.kind=athena", *_STACK, "model.kernel_hidden=2"],
    "gno": ["model.kind=gno", *_KERNEL, "model.kernel_width=2"],
    "lr-gno": ["model.kind=lr-gno", *_FACTORS],
    "cp": ["model.kind=cp", *_FACTORS, "graph.radius=0.3"],
    "tt": ["model.kind=tt", *_FACTORS],
    "tucker": ["model.kind=tucker", *_FACTORS],
    "fno": ["model.kind=fno", *_STACK, "model.modes=2"],
    "fourier-graph": ["model.kind=fourier-graph", *_FACTORS, "model.modes=2", "model.grid=4"],
    "pod": ["model.kind=pod", "data.inputs=[gain, alloy]"],
    "sinh": [*_NETWORK, "data.outputs=[p, spike]"],
    "ensemble": [*_NETWORK, "model.members=3"],
    "series": [*_NETWORK, "data.cases=transient", "data.time=all"],
    "fine-tuned": ["training.start_from=start.gno"],
}
RESUMABLE = [name for name in VARIANTS if name != "pod"]


def build_mesh(gain, time=1.0):
    """Every number is exact in binary, so that a checkpoint's fingerprint holds on any machine."""
    mesh = build_square(9)
    x, y, _ = mesh.points.T
    spike = gain * (x + y) + 64 * ((x == 0.5) & (y == 0.5))
    mesh.point_data = {"a": gain * x * y, "p": time * gain * gain * x * x + y, "spike": spike}
    mesh.cell_data = {"material": mesh.cell_data["material"]}
    return mesh


def write_inputs():
    """Write the study into the current directory."""
    Path("cases").mkdir()
    Path("transient/.steps").mkdir(parents=True)
    rows = ["case,gain,alloy"]
    for index in range(CASE_COUNT):
        gain = 1 + index / 16
        build_mesh(gain).write(f"cases/{index}.vtu")
        entries = ""
        for time in (1, 2):
            build_mesh(gain, time).write(f"transient/.steps/{index}_{time}.vtu")
            entries += f'<DataSet timestep="{time}" file=".steps/{index}_{time}.vtu"/>'
        Path(f"transient/{index}.pvd").write_text(f"<VTKFile><Collection>{entries}</Collection></VTKFile>")
        rows.append(f"{index},{gain},{('steel', 'brass')[index % 2]}")
    Path("cases.csv").write_text("\n".join(rows))
    Path("recipe.yaml").write_text(RECIPE)


def predict_outputs(model):
    """Return every third value of each output and interval, at the last time."""
    result = model.predict(build_mesh(1.25), gain=1.25, alloy="steel")
    mesh = result[-1] if isinstance(result, list) else result
    names = [name for name in ("p", "p_uncertainty", "spike_uncertainty") if name in mesh.point_data]
    names += [variable.name for variable, _ in model.encoding.outputs if variable.name != "p"]
    return {name: np.asarray(mesh[name])[::3].tolist() for name in names}


def write_variant(name, output_directory):
    steps = []
    if name in RESUMABLE:
        monitor = TrainingMonitor(on_step=steps.append, should_stop=lambda: len(steps) == STEP_COUNT - 2)
        run_training(load_recipe("recipe.yaml", VARIANTS[name]), Path(name), "cpu", False, monitor)
        shutil.copy(f"{name}/checkpoint.safetensors", output_directory / f"{name}.safetensors")
    train("recipe.yaml", VARIANTS[name], out=name, device="cpu", resume=name in RESUMABLE)
    shutil.copy(f"{name}/model.gno", output_directory / f"{name}.gno")
    return predict_outputs(Surrogate.load(name, "cpu"))


def write_variants(output_directory):
    write_inputs()
    ensembling.is_overfitting = lambda history: len(history) >= 4  # so that "ensemble" has several members
    expected = {}
    for name in VARIANTS:
        expected[name] = write_variant(name, output_directory)
        shutil.copy("local-global/model.gno", "start.gno")
    (output_directory / "predictions.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    target_directory = Path(sys.argv[1]).resolve()
    target_directory.mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_variants(target_directory)
