"""The local web UI and its HTTP API."""
