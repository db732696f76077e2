"""benchdnn, the test and benchmark program of oneDNN."""
