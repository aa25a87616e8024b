"""Discovery, reading and writing of mesh files."""
