"""Photographs, microscopy stacks and GeoTIFFs, with their metadata."""
