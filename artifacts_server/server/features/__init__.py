"""One folder for each feature. Its `feature.py` declares it."""
