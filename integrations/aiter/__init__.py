"""Adds predicted rows to aiter's tuned GEMM tables, and changes no look-up that they already serve."""
