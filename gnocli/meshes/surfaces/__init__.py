"""The surface of a design, whatever its tessellation: from a solver's mesh or from a CAD file."""
