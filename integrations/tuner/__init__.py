"""The Triton tuner."""
