"""What every CUDA kernel for Hopper is built from."""
