"""oneDNN verbose output, from MKL-DNN 0.x to oneDNN 3.x."""
