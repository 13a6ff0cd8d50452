"""Annotation files as CVAT, Label Studio and LabelMe export them. Tasks interpret the classes."""
