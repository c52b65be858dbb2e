"""Regression of each user's ratings on item features."""
