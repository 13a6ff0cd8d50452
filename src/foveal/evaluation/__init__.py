"""The evaluation loop, and the metrics and plots that tasks share."""
