"""Naive Bayes on ratings."""

from bayesrec.naive_bayes.ratings.model import NaiveBayesCF

__all__ = ["NaiveBayesCF"]
