"""Conversion of PyTensor graphs to densities that the sampler calls by address."""
