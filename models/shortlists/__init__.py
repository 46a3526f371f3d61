"""Learning from tables that list only each problem's few fastest kernels."""
