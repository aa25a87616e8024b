"""A CAD program: write_box.py LENGTH STL writes a box, logs the call, and fails for lengths above 2.9."""

import sys

length = float(sys.argv[1])
with open("calls.txt", "a") as log:  # noqa: PTH123 (pathlib is slow to import)
    print(length, file=log)
if length > 2.9:
    sys.exit("the fillet does not fit")
with open(sys.argv[2], "w") as file:  # noqa: PTH123
    print("solid box", file=file)
    for face in "0132", "4576", "0154", "2376", "0264", "1375":
        for triangle in face[:3], face[2:] + face[0]:
            print("facet normal 0 0 0\nouter loop", file=file)
            for corner in map(int, triangle):
                print("vertex", length * (corner // 4), corner // 2 % 2, corner % 2, file=file)
            print("endloop\nendfacet", file=file)
    print("endsolid box", file=file)
