"""Pixel operations that tasks share."""
