"""Run a small training step again without its Python, its autograd graph or its allocations."""
