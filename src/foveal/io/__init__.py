"""File input and output: images, medical scans, rasters, tables and atomic writes."""
