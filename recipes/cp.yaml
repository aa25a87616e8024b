# FTD-GNO with a CP kernel on the sample plates. model.kind=tt and tucker are the other formats;
# docs/layers.md lists the settings.
data:
  cases: ../sample_meshes/train
  test: ../sample_meshes/test
  outputs: [von_mises]
model:
  kind: cp
  rank: 8
training:
  minutes: 1
