"""The suites behind the figures in docs/benchmarks.md. Run one as `python -m benchmarks NAME`.

Each module whose name has no leading underscore is a suite. The parameters of its `run` are its options.
"""
