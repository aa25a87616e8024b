"""Write one tiny file of each of today's formats: `python -m tests.formats.make`.

Run it when a format's version is incremented, and keep the older directories: their files must always open.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

from gnocli import train
from gnocli.data.graph_export import build_graph_files
from gnocli.recipe.load import load_recipe
from gnocli.runtime.storage import FORMAT_VERSIONS
from gnocli.training.network_stage import TrainingMonitor
from gnocli.training.run import run_training
from tests.shape_studies import build_box_surface, build_cylinder_surface, write_flow_study, write_solid_study
from tests.studies import build_square
from tests.training.test_pod import POD, compute_gain, make_bent_mesh, write_gain_study

RECIPE = """\
data: {cases: cases, table: cases.csv, inputs: [gain], outputs: [p, k]}
quantities: {peak: {max: p}}
model: {width: 4, hidden: 4, layers: 1, local_layers: 1, local_width: 2, modes: 2, wave_width: 2,
  heads: 1, rank: 2, members: 1}
training: {steps: 40, batch_size: 2, validation: 0.5, report: false}
"""
SURFACE_OVERRIDES = [
    "model.width=4",
    "model.hidden=4",
    "model.layers=1",
    "model.heads=1",
    "model.rank=2",
    "model.members=1",
    "training.steps=60",
    "training.validation=0.5",
    "training.report=false",
]


def write_inputs():
    """Write the study into the working directory. Every number is exact in binary, on any machine."""
    Path("cases").mkdir()
    for index in range(18):
        mesh = build_square(3)
        gain = 1 + index / 16
        x, y, _ = mesh.points.T
        mesh.point_data = {"p": gain * gain * x * x + y}
        mesh.cell_data = {"k": [mesh.cells[0].data[:, 0] * gain]}
        mesh.write(f"cases/{index}.vtu")
    Path("cases.csv").write_text("case,gain\n" + "".join(f"{n},{1 + n / 16}\n" for n in range(18)))
    Path("recipe.yaml").write_text(RECIPE)


def write_files(output_directory):
    write_inputs()
    steps = []
    run_training(
        load_recipe("recipe.yaml"),
        Path("run"),
        "cpu",
        False,
        TrainingMonitor(on_step=steps.append, should_stop=lambda: len(steps) == 38),
    )
    shutil.copy("run/checkpoint.safetensors", output_directory)
    model = train("recipe.yaml", out="run", device="cpu", resume=True)
    shutil.copy("run/model.gno", output_directory)
    build_square(4).write("other.vtu")
    for path in (Path("cases/3.vtu"), Path("other.vtu")):
        list(build_graph_files([path], Path("graphs"), "auto", None, False))
    expected = {}
    for graph in Path("graphs").glob("[!.]*"):
        shutil.copy(graph, output_directory)
        mesh = model.predict(graph, gain=1.25)
        expected[graph.name] = {
            name: mesh[name].tolist() for name in ("p", "k", "p_uncertainty") if name in mesh.array_names
        }
    (output_directory / "expected.json").write_text(json.dumps(expected) + "\n")


def write_surface_files(output_directory):
    """Write a model that reads the surface for a flow and for a solid, with its predictions on a CAD
    surface.
    """
    expected = {}
    for name, write_study in (("flow", write_flow_study), ("solid", write_solid_study)):
        model = train(write_study(Path(name), 20), SURFACE_OVERRIDES, out=f"{name}/run", device="cpu")
        model.save(output_directory / f"{name}.gno")
        expected[name] = predict_surface(model, name)
    (output_directory / "surfaces.json").write_text(json.dumps(expected) + "\n")


def write_pod_files(output_directory):
    """Write a POD model with a Gaussian process on shape modes, and its prediction for a new shape."""
    Path("pod").mkdir()
    model = train(write_gain_study(Path("pod"), make_bent_mesh), POD, out="pod/run", device="cpu")
    model.save(output_directory / "pod.gno")
    (output_directory / "pod.json").write_text(json.dumps(predict_bent_mesh(model)) + "\n")


def predict_bent_mesh(model):
    mesh = model.predict(make_bent_mesh(100), gain=compute_gain(100))
    return {name: mesh[name].ravel().tolist() for name in ("p", "p_uncertainty")}


def predict_surface(model, name):
    """Return every array of a prediction at two points, and the familiarity score."""
    is_flow = name == "flow"
    surface = build_cylinder_surface(0.45) if is_flow else build_box_surface(2.5)
    parameters = {"speed" if is_flow else "load": 1.5}
    mesh = model.predict(surface, at=[[1.2, 0.3, 0.25], [2, 0.9, 0.5]], **parameters)
    arrays = {key: mesh[key].ravel().tolist() for key in mesh.array_names}
    return arrays | {"score": [model.familiarity(surface, **parameters).score]}


if __name__ == "__main__":
    directory = Path(__file__).resolve().parent / "-".join(
        f"{kind}{n}" for kind, n in FORMAT_VERSIONS.items()
    )
    directory.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_files(directory)
        write_surface_files(directory)
        write_pod_files(directory)
