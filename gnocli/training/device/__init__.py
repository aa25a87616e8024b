"""The training step of an accelerator: data on the device, static shapes, compilation and CUDA graphs."""
