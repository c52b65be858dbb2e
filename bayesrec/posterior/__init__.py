"""What every fit shares: prediction, ranking, export and saving."""
