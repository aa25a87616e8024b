"""The CAD program and the solver of the tutorial's optimisation, for the airfoils of make_airfoils.py.

Usage: design_airfoil.py write THICKNESS CAMBER STL     write an airfoil's surface
       design_airfoil.py solve TABLE STUDY PREFIX       solve a table's designs, and add them to a study

Requires only the Python standard library and, to solve, Debian's package `openfoam`.
"""

import csv
import sys
from pathlib import Path

import make_airfoils

SEGMENT_COUNT = 160
PARAMETER_NAMES = ("thickness", "camber", "alpha", "speed")


def write_stl(thickness, camber, path):
    outline = make_airfoils.build_grid(float(thickness), float(camber), SEGMENT_COUNT, 1)[0]
    lines = ["solid airfoil"]
    for start, end in zip(outline, [*outline[1:], outline[0]], strict=True):
        quad = [(start, 0), (end, 0), (end, make_airfoils.SPAN), (start, make_airfoils.SPAN)]
        for triangle in quad[:3], [*quad[2:], quad[0]]:
            vertices = [f"vertex {point.real:.9g} {point.imag:.9g} {z}" for point, z in triangle]
            lines += ["facet normal 0 0 0", "outer loop", *vertices, "endloop", "endfacet"]
    Path(path).write_text("\n".join([*lines, "endsolid airfoil", ""]))


def solve_designs(table, study_directory, prefix):
    for row in csv.DictReader(Path(table).read_text().splitlines()):
        parameters = {name: float(row[name]) for name in PARAMETER_NAMES}
        case_directory = Path(study_directory, prefix + row["case"])
        make_airfoils.write_case(case_directory, **parameters, tangential_count=80)
        forces = make_airfoils.solve_case(case_directory)
        for name, columns in ("cases.csv", parameters), ("forces.csv", forces):
            make_airfoils.append_row(Path(study_directory, name), {"case": case_directory.name, **columns})
        print(
            f"{row['case']}: LD is {forces['Cl'] / forces['Cd']:.2f}, and was predicted as "
            f"{float(row['LD']):.2f}"
        )


if __name__ == "__main__":
    {"write": write_stl, "solve": solve_designs}[sys.argv[1]](*sys.argv[2:])
