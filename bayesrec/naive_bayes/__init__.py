"""Dirichlet-multinomial naive Bayes on ratings, text and attributes."""
