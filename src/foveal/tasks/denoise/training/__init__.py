"""Batches, losses and validation for `foveal train`."""
