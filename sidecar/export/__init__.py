"""Totals and spans in the formats of other tools."""
