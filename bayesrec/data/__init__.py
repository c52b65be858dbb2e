"""Ratings, ids, scales and features, and the readers that make them from files and tables."""
