"""The task's view for the web UI."""
