"""Code that runs inside the model's container. Standard library only, and Python 3.9 or later."""
