"""Reads requests, live models and the application's code into keys."""
