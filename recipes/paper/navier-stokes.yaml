# Navier-Stokes at 16 x 16. Generate the cases with:
#   gno sample navier-stokes --resolution 16 --cases 1000 --tests 50 --out samples/navier-stokes-16
# The paper's other models are model.kind=gno, tt, tucker and fno.
data:
  cases: ../../samples/navier-stokes-16/train
  test: ../../samples/navier-stokes-16/test
  inputs: [initial_vorticity]
  outputs: [vorticity]
  periods: [[1, 0, 0], [0, 1, 0]]
graph:
  radius: 0.16
model:
  kind: cp
  geometry: false
training:
  epochs: 300
  batch_size: 16
