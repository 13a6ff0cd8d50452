"""The task's adapter and view for the web UI."""
