"""Metrics, baselines and plots for `foveal evaluate`."""
