"""Each module here adds its ROWS to the table."""
