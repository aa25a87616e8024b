"""The ParaView plug-in.

`algorithm`, `client` and `protocol` run in ParaView's Python, which may be 3.9. They import only each other,
the standard library and ParaView's modules. The other modules run in gno's Python.
"""
