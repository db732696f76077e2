"""`opwatch serve`: the loop, its saved state and its logs."""
