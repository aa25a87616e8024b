# Elasticity, with a different mesh for each case. Generate the cases with:
#   gno sample plate --cases 400 --tests 100 --out samples/plates
# The paper's other models are model.kind=gno, tt and tucker, with training.epochs=100.
data:
  cases: ../../samples/plates/train
  test: ../../samples/plates/test
  outputs: [von_mises]
graph:
  radius: 0.08
model:
  kind: cp
  geometry: false
training:
  epochs: 300
  batch_size: 4
