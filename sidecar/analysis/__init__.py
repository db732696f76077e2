"""Pure functions that judge, explain and rank."""
