"""Regression of each user's ratings on item features."""

from bayesrec.content.model import ContentRegression

__all__ = ["ContentRegression"]
