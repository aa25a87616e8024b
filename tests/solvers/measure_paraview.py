"""Measure how long ParaView takes to update a prediction after a slider moves, without rendering.

Usage: python -m tests.solvers.measure_paraview RUN_DIRECTORY GEOMETRY [--points N]

GEOMETRY is a CAD surface or a solved case. The filter's input is a grid of N points around it or, with
`--points 0`, as a model that reads the mesh requires, GEOMETRY itself. The CPU time is that of both
processes, and needs Linux.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyvista

from gnocli import Surrogate
from gnocli.paraview.installation import PLUGIN_FILE, install_plugin

PARAVIEW_SCRIPT = """
import json, os, statistics, sys, time
from paraview import simple

plugin_path, name, geometry, grid_path = json.loads(sys.argv[1])
simple.LoadPlugin(plugin_path, ns=globals())
if grid_path:
    proxy = globals()[name + "_filter"](Input=simple.OpenDataFile(grid_path), GeometryFile=geometry)
else:
    proxy = globals()[name + "_source"](GeometryFile=geometry)
from gnocli.paraview.algorithm import CLIENT

def read_clocks():
    ticks = open(f"/proc/{CLIENT._process.pid}/stat").read().split()[13:15]
    return time.perf_counter(), time.process_time() + sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

def measure_update():
    start = read_clocks()
    proxy.UpdatePipeline()
    return [after - before for before, after in zip(start, read_clocks())]

first_durations = measure_update()
slider = next(each for each in proxy if each.SMProperty.FindDomain("vtkSMDoubleRangeDomain"))
default = slider.GetData()
durations = []
for index in range(1, 11):
    slider.SetData(default + index / 100 * (slider.GetDomain("range").GetMaximum(0) - default))
    durations.append(measure_update())
print(proxy.GetClientSideObject().GetOutputDataObject(1).GetValue(0, 0).ToString())
information = proxy.GetDataInformation()
print(f"{information.GetNumberOfPoints():,} points, {information.GetNumberOfCells():,} cells")
print("first update: {:.2f} s, CPU {:.2f} s".format(*first_durations))
print("median of 10 slider moves: {:.3f} s, CPU {:.3f} s".format(*map(statistics.median, zip(*durations))))
"""


def build_grid(frame, point_count):
    """Return hexahedra, or quadrilaterals for a 2D model, in the domain within half a size of the
    geometry.
    """
    bounds = np.array(frame.bounds)
    margin = np.ptp(bounds, axis=0).max() / 2
    low, high = np.clip(bounds + [[-margin], [margin]], *frame.domain_bounds)
    side_count = int(np.ceil(point_count ** (1 / len(frame.axes))))
    coordinates = [
        np.linspace(low[axis], high[axis], side_count if axis in frame.axes else 1) for axis in range(3)
    ]
    return pyvista.RectilinearGrid(*coordinates).cast_to_unstructured_grid()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("geometry")
    parser.add_argument("--points", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        [name] = install_plugin(Path(directory), [options.run_directory])
        grid_path = f"{directory}/grid.vtu" if options.points else None
        if grid_path:
            build_grid(Surrogate.load(options.run_directory).encoding.shape.frame, options.points).save(
                grid_path
            )
        script_path = Path(directory, "measure.py")
        script_path.write_text(PARAVIEW_SCRIPT)
        arguments = json.dumps([f"{directory}/{PLUGIN_FILE}", name, options.geometry, grid_path])
        subprocess.run(["pvpython", script_path, arguments], check=True)


if __name__ == "__main__":
    main()
