"""The figures of docs/performance.md. Run `python -m benchmarks` at the root."""
