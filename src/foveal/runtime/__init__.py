"""Running a model: its file and card, the engines and the tiler."""
