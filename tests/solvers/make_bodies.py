"""Generate and solve a parametric 3D laminar flow study around a closed body as native OpenFOAM cases.

Usage: make_bodies.py OUTPUT_DIRECTORY CASE_COUNT FIRST_SEED [--no-solve]

Geometry: a fully immersed pod from x = 0 to x = 1 m with elliptic cross-sections, written to
constant/triSurface/body.stl and meshed by snappyHexMesh (patch `body`). Shape parameters: diameter (m,
geometric mean of the maximum width and height), aspect (width / height), bluntness (superellipse exponent
of the nose) and widest_x (m, position of the largest cross-section). Operating point: alpha (degrees, the
freestream direction is (cos alpha, 0, sin alpha)) and speed (m/s). Solver: laminar simpleFoam at
Reynolds numbers of 200 to 400, based on the length.
Writes OUTPUT_DIRECTORY/case_SEED/, cases.csv (inputs) and forces.csv (forceCoeffs results).
Cd is the pressure and viscous force along the freestream divided by 0.5 * speed**2 * REFERENCE_AREA, at
density 1; Cl uses the direction (-sin alpha, 0, cos alpha). --no-solve writes the STL and the mesh only.
Requires numpy and Debian's package `openfoam`.
"""

import argparse
import math
import random
import subprocess
from pathlib import Path

import numpy as np
from make_airfoils import FOAM_ENVIRONMENT, append_row, solve_case, write_foam_file

REFERENCE_AREA = 0.1
VISCOSITY = 0.005
MAX_ITERATION_COUNT = 200
PARAMETER_BOUNDS = {
    "diameter": (0.22, 0.42),
    "aspect": (0.7, 1.5),
    "bluntness": (1.6, 3.0),
    "widest_x": (0.3, 0.55),
    "alpha": (-2, 8),
    "speed": (1, 2),
}


def build_triangles(diameter, aspect, bluntness, widest_x, ring_count=47, sector_count=48):
    """Return the watertight surface as an array of shape (triangle_count, 3, 3), with outward normals."""
    x = (1 - np.cos(np.linspace(0, np.pi, ring_count + 2)[1:-1])) / 2
    is_nose = x < widest_x
    distance = np.abs(x - widest_x) / np.where(is_nose, widest_x, 1 - widest_x)
    nose_radius = (1 - distance**bluntness) ** (1 / bluntness)
    tail_radius = (1 - distance**2) ** 0.65
    radius = diameter / 2 * np.where(is_nose, nose_radius, tail_radius)
    angles = np.linspace(0, 2 * np.pi, sector_count, endpoint=False)
    y = np.outer(radius, np.cos(angles)) * math.sqrt(aspect)
    z = np.outer(radius, np.sin(angles)) / math.sqrt(aspect)
    rings = np.stack(np.broadcast_arrays(x[:, None], y, z), axis=-1)
    rotated_rings = np.roll(rings, -1, axis=1)
    corner_groups = (
        (np.array([0.0, 0, 0]), rotated_rings[0], rings[0]),
        (rings[:-1], rotated_rings[:-1], rotated_rings[1:]),
        (rings[:-1], rotated_rings[1:], rings[1:]),
        (np.array([1.0, 0, 0]), rings[-1], rotated_rings[-1]),
    )
    return np.concatenate(
        [np.stack(np.broadcast_arrays(*corners), axis=-2).reshape(-1, 3, 3) for corners in corner_groups]
    )


def format_vector(vector):
    return " ".join(f"{component:.8g}" for component in vector)


def write_stl(path, triangles):
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    lines = ["solid body"]
    for normal, triangle in zip(normals, triangles, strict=True):
        lines += [f"facet normal {format_vector(normal)}", "outer loop"]
        lines += [f"vertex {format_vector(vertex)}" for vertex in triangle]
        lines += ["endloop", "endfacet"]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\nendsolid body\n")


def build_mesh_dictionaries(mesh_offset):
    """Return the meshing dictionaries by relative path; `mesh_offset` (m) translates the background mesh."""
    corners = [(x, y, z) for z in (-2, 2) for x, y in ((-2, -2), (4, -2), (4, 2), (-2, 2))]
    vertices = " ".join(f"({format_vector(vertex)})" for vertex in np.add(corners, mesh_offset))
    return {
        "system/blockMeshDict": f"""vertices ({vertices});
blocks (hex (0 1 2 3 4 5 6 7) (18 12 12) simpleGrading (1 1 1));
defaultPatch {{ name farfield; type patch; }}
boundary ();""",
        "system/snappyHexMeshDict": """castellatedMesh true; snap true; addLayers false; mergeTolerance 1e-6;
geometry
{
    body.stl { type triSurfaceMesh; name body; }
    wake { type searchableBox; min (-0.3 -0.3 -0.3); max (2 0.3 0.35); }
}
castellatedMeshControls
{
    maxLocalCells 200000; maxGlobalCells 200000; minRefinementCells 0; nCellsBetweenLevels 2;
    resolveFeatureAngle 60; allowFreeStandingZoneFaces true; locationInMesh (-1.51 0.13 0.17);
    features ();
    refinementSurfaces { body { level (4 4); patchInfo { type wall; } } }
    refinementRegions
    {
        body { mode distance; levels ((0.08 4) (0.22 3)); }
        wake { mode inside; levels ((1 2)); }
    }
}
snapControls { nSmoothPatch 3; tolerance 2; nSolveIter 20; nRelaxIter 5; }
addLayersControls
{
    layers {} relativeSizes true; expansionRatio 1; finalLayerThickness 0.3; minThickness 0.1;
}
meshQualityControls
{
    maxNonOrtho 65; maxBoundarySkewness 20; maxInternalSkewness 4; maxConcave 80; minVol 1e-13;
    minTetQuality -1e30; minArea -1; minTwist 0.02; minDeterminant 0.001; minFaceWeight 0.05;
    minVolRatio 0.01; minTriangleTwist -1; nSmoothScale 4; errorReduction 0.75;
}""",
    }


def write_case(case_directory, diameter, aspect, bluntness, widest_x, alpha, speed, mesh_offset=(0, 0, 0)):
    triangles = build_triangles(diameter, aspect, bluntness, widest_x)
    write_stl(case_directory / "constant/triSurface/body.stl", triangles)
    cosine = math.cos(math.radians(alpha))
    sine = math.sin(math.radians(alpha))
    velocity = f"({speed * cosine:.8g} 0 {speed * sine:.8g})"
    for name, kind, dimensions, value, wall, farfield in (
        ("U", "Vector", "0 1 -1", velocity, "noSlip", "freestreamVelocity"),
        ("p", "Scalar", "0 2 -2", "0", "zeroGradient", "freestreamPressure"),
    ):
        write_foam_file(
            case_directory / "0" / name,
            f"vol{kind}Field",
            f"""dimensions [{dimensions} 0 0 0 0];
internalField uniform {value};
boundaryField
{{
    body {{ type {wall}; }}
    farfield {{ type {farfield}; freestreamValue uniform {value}; value uniform {value}; }}
}}""",
        )
    dictionaries = {
        **build_mesh_dictionaries(mesh_offset),
        "constant/transportProperties": f"transportModel Newtonian;\nnu {VISCOSITY};",
        "constant/turbulenceProperties": "simulationType laminar;",
        "system/fvSchemes": """ddtSchemes { default steadyState; }
gradSchemes { default Gauss linear; }
divSchemes { default none; div(phi,U) bounded Gauss linearUpwind grad(U);
    div((nuEff*dev2(T(grad(U))))) Gauss linear; }
laplacianSchemes { default Gauss linear corrected; }
interpolationSchemes { default linear; }
snGradSchemes { default corrected; }""",
        "system/fvSolution": """solvers {
    p { solver GAMG; smoother GaussSeidel; tolerance 1e-8; relTol 0.1; }
    U { solver smoothSolver; smoother symGaussSeidel; tolerance 1e-9; relTol 0.1; }
}
SIMPLE { consistent yes; residualControl { p 1e-4; U 1e-5; } }
relaxationFactors { equations { U 0.9; } }""",
        "system/controlDict": f"""application simpleFoam;
startFrom startTime; startTime 0; stopAt endTime; endTime {MAX_ITERATION_COUNT}; deltaT 1;
writeControl timeStep; writeInterval {MAX_ITERATION_COUNT}; writeFormat binary; writePrecision 8;
functions
{{
    wallShearStress {{ type wallShearStress; libs ("libfieldFunctionObjects.so");
        writeControl writeTime; executeControl writeTime; }}
    forceCoeffs
    {{
        type forceCoeffs; libs ("libforces.so"); patches (body); rho rhoInf; rhoInf 1; log no;
        writeControl timeStep; writeInterval 1;
        dragDir ({cosine:.10g} 0 {sine:.10g}); liftDir ({-sine:.10g} 0 {cosine:.10g}); pitchAxis (0 1 0);
        CofR (0.5 0 0); magUInf {speed}; lRef 1; Aref {REFERENCE_AREA};
    }}
}}""",
    }
    for relative_path, body in dictionaries.items():
        write_foam_file(case_directory / relative_path, "dictionary", body)


def generate_mesh(case_directory):
    for command in (["blockMesh"], ["snappyHexMesh", "-overwrite"]):
        with (case_directory / f"log.{command[0]}").open("w") as log:
            subprocess.run(
                command, cwd=case_directory, env=FOAM_ENVIRONMENT, stdout=log, stderr=log, check=True
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("case_count", type=int)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("--no-solve", action="store_true")
    arguments = parser.parse_args()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.case_count):
        generator = random.Random(seed)
        parameters = {name: round(generator.uniform(*limits), 4) for name, limits in PARAMETER_BOUNDS.items()}
        case_directory = arguments.output_directory / f"case_{seed:04d}"
        write_case(case_directory, **parameters)
        generate_mesh(case_directory)
        append_row(arguments.output_directory / "cases.csv", {"case": case_directory.name, **parameters})
        if not arguments.no_solve:
            append_row(
                arguments.output_directory / "forces.csv",
                {"case": case_directory.name, **solve_case(case_directory)},
            )


if __name__ == "__main__":
    main()
