"""`make verdicts`: fresh runs of pretrained models, and a score for the verdicts on them."""
