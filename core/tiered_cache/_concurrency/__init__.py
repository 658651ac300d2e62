"""Waiting, threads and forks."""
