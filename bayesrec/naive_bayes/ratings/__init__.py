"""Naive Bayes on ratings."""
