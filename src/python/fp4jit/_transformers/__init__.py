"""The parts of fp4jit.transformers."""
