"""Entries, their encoding and encryption, and the stack of tiers that holds them."""
