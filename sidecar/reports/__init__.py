"""The offline commands. They use the same formats and the same store as the daemon."""
