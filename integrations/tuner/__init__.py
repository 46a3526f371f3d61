"""The tuner that takes the place of Triton's autotuner. docs/design.md has its rules and a map of it."""
