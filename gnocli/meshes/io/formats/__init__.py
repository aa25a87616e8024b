"""One reader for each file format. `gnocli.meshes.io.registry` lists them."""
