"""Ultrasound scans and their calibration."""
