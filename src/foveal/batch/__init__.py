"""Running a task over files and directories."""
