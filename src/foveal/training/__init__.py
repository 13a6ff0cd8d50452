"""What the tasks share for training and scoring."""
