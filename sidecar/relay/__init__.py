"""Runs a model's command, and takes the timing lines out of its stdout. Standard library only.

`bundle` packs these modules with an interpreter for images that have none, so they import nothing lazily.
"""
