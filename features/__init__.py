"""Kernel names to traits, and (problem, kernel, device) to the ranker's inputs. Nothing here is public."""
