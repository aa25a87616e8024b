# Stress and displacement in a plate with a void, from the plate's shape alone. Each case has a different mesh.
data:
  cases: ../sample_meshes/train/*.vtu
  test: ../sample_meshes/test/*.vtu
  outputs: [von_mises, displacement]
quantities:
  peak_stress: {max: von_mises}
training:
  minutes: 1
