"""From an input to its result, without PyTorch."""
