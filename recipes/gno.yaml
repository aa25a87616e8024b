# The standard graph neural operator on the sample plates. docs/layers.md lists the settings.
data:
  cases: ../sample_meshes/train
  test: ../sample_meshes/test
  outputs: [von_mises]
model:
  kind: gno
  kernel_width: 64
  kernel_depth: 2
training:
  minutes: 1
