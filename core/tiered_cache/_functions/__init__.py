"""Caching of plain functions and their results."""
