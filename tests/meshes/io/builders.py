"""Small meshes and files that several test modules use."""

import numpy as np
import pyvista as pv

SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) + 1e6 + 1e-3
TRIANGLES = np.array([[0, 1, 2], [0, 2, 3]])


def create_box(value=0.0, origin=(0, 0, 0)):
    grid = pv.ImageData(dimensions=(3, 3, 3), origin=origin).cast_to_unstructured_grid()
    grid.point_data["p"] = grid.points[:, 0].astype(float) + value
    grid.cell_data["id"] = np.arange(grid.n_cells, dtype=np.int32)
    return grid


def write_pvd(directory, entries):
    rows = "".join(f'<DataSet timestep="{time}" file="{name}"/>' for time, name in entries)
    path = directory / "run.pvd"
    path.write_text(f'<VTKFile type="Collection"><Collection>{rows}</Collection></VTKFile>')
    return path


def format_vtu(*connectivities):
    def format_array(kind, name, text, components=1):
        return (
            f'<DataArray type="{kind}" Name="{name}" NumberOfComponents="{components}" format="ascii">'
            f"{text}</DataArray>"
        )

    pieces = "".join(
        '<Piece NumberOfPoints="3" NumberOfCells="1">'
        f"<Points>{format_array('Float64', 'P', f'0 0 0 1 0 0 0 {1 - 2 * k} 0', 3)}</Points><Cells>"
        f"{format_array('Int64', 'connectivity', nodes)}"
        f"{format_array('Int64', 'offsets', len(nodes.split()))}"
        f"{format_array('UInt8', 'types', 5)}</Cells></Piece>"
        for k, nodes in enumerate(connectivities)
    )
    return f'<VTKFile type="UnstructuredGrid"><UnstructuredGrid>{pieces}</UnstructuredGrid></VTKFile>'


def get_component_values(mesh, name):
    """Return the first cell's value of each component, by the component's name."""
    return dict(zip(mesh.component_names[name], mesh.cell_fields[name][0], strict=True))


def write_foam(directory, cell_count, pressures, first=0, ends=("inlet", "outlet")):
    """A row of unit cubes along x, starting at `first`."""

    def write_foam_file(name, type_name, body):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        header = f"FoamFile {{ version 2.0; format ascii; class {type_name}; object {name.split('/')[-1]}; }}"
        (directory / name).write_text(f"{header}\n{body}\n")

    def format_list(items):
        return f"{len(items)}\n(\n" + "\n".join(map(str, items)) + "\n)"

    def get_ring_points(k):
        return [4 * k + corner for corner in range(4)]

    def build_side_faces(*corners):
        return [
            ([4 * k + c, 4 * k + (c + 1) % 4, 4 * k + 4 + (c + 1) % 4, 4 * k + 4 + c], k)
            for k in range(cell_count)
            for c in corners
        ]

    patches = {
        ends[0]: ("patch", [(get_ring_points(0)[::-1], 0)]),
        ends[1]: ("patch", [(get_ring_points(cell_count), cell_count - 1)]),
        "walls": ("wall", build_side_faces(1, 3)),
        "frontAndBack": ("empty", build_side_faces(0, 2)),
    }
    faces = [(get_ring_points(k + 1), k) for k in range(cell_count - 1)]
    entries = []
    for name, (type_name, patch_faces) in patches.items():
        entries.append(f"{name} {{ type {type_name}; nFaces {len(patch_faces)}; startFace {len(faces)}; }}")
        faces += patch_faces
    points = [
        f"({first + k} {y} {z})" for k in range(cell_count + 1) for y, z in ((0, 0), (1, 0), (1, 1), (0, 1))
    ]
    write_foam_file("constant/polyMesh/points", "vectorField", format_list(points))
    write_foam_file(
        "constant/polyMesh/faces", "faceList", format_list(["4({} {} {} {})".format(*f) for f, _ in faces])
    )
    write_foam_file("constant/polyMesh/owner", "labelList", format_list([owner for _, owner in faces]))
    write_foam_file("constant/polyMesh/neighbour", "labelList", format_list(range(1, cell_count)))
    write_foam_file("constant/polyMesh/boundary", "polyBoundaryMesh", format_list(entries))
    for time, value in pressures.items():
        conditions = " ".join(f"{name} {{ type fixedValue; value uniform -1; }}" for name in (*ends, "walls"))
        values = format_list([value + first + k for k in range(cell_count)])
        write_foam_file(
            f"{time}/p",
            "volScalarField",
            f"dimensions [0 2 -2 0 0 0 0];\ninternalField nonuniform List<scalar> {values};\n"
            f"boundaryField {{ {conditions} frontAndBack {{ type empty; }} }}",
        )
