"""Customers' interest profiles, from the text of the pages they opened."""
