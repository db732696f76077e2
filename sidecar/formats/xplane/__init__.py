"""TensorFlow and JAX profiles (`*.xplane.pb`), read without TensorFlow."""
