"""Takes input files through their formats, for the daemon and for the commands."""
