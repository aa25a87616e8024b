# The hybrid operator, with FTD layers as its graph integrals. Generate the cases with:
#   gno sample plate --cases 400 --tests 100 --out samples/plates
# model.kernel=gno is the plain hybrid; tt and tucker are the other formats.
data:
  cases: ../../samples/plates/train
  test: ../../samples/plates/test
  outputs: [von_mises]
model:
  kind: fourier-graph
  kernel: cp
  geometry: false
training:
  epochs: 100
  batch_size: 4
