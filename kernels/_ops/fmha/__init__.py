"""Forward attention kernels."""
