"""The pieces that algorithms are assembled from."""
