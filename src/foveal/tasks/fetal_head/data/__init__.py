"""Datasets, labels and synthetic inputs."""
