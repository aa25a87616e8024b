# Darcy flow at 16 x 16. Generate the cases with:
#   gno sample darcy --resolution 16 --cases 1000 --tests 50 --out samples/darcy-16
# The paper's other models are model.kind=gno, lr-gno, tt, tucker and fno. The ablations vary model.factor_width,
# model.factor_depth and model.rank; model.variables and model.times_v select the integral type.
data:
  cases: ../../samples/darcy-16/train
  test: ../../samples/darcy-16/test
  inputs: [a]
  outputs: [u]
graph:
  radius: 0.16
model:
  kind: cp
  geometry: false
training:
  epochs: 300
  batch_size: 16
