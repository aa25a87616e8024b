# Navier-Stokes at 128 x 128. Generate the cases with:
#   gno sample navier-stokes --resolution 128 --cases 1000 --tests 50 --out samples/navier-stokes-128
# The paper's other models are model.kind=gno, tt, tucker and fno.
data:
  cases: ../../samples/navier-stokes-128/train
  test: ../../samples/navier-stokes-128/test
  inputs: [initial_vorticity]
  outputs: [vorticity]
  periods: [[1, 0, 0], [0, 1, 0]]
graph:
  radius: 0.08
model:
  kind: cp
  geometry: false
training:
  epochs: 300
  batch_size: 4
