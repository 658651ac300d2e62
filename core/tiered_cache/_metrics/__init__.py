"""Statistics and savings, gathered from events."""
