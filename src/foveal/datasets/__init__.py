"""Discovery, splitting, validation and sampling of training data."""
