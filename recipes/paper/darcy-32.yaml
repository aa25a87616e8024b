# Darcy flow at 32 x 32. Generate the cases with:
#   gno sample darcy --resolution 32 --cases 1000 --tests 50 --out samples/darcy-32
# The paper's other models are model.kind=gno, tt and tucker.
data:
  cases: ../../samples/darcy-32/train
  test: ../../samples/darcy-32/test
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
