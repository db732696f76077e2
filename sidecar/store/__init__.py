"""Bounded totals and profiles, and the files that hold them."""
