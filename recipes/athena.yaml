# A plain stack of ATHENA's layers on the sample plates. docs/layers.md lists the settings.
data:
  cases: ../sample_meshes/train
  test: ../sample_meshes/test
  outputs: [von_mises]
model:
  kind: athena
  kernel_hidden: 8
  activation: swish
training:
  minutes: 1
