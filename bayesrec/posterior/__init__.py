"""What every fit shares: its model and run, intervals, diagnostics, export and saving."""
