"""The interfaces that every task implements."""
