"""What models of ratings share: the next rating, its tables and its export."""
