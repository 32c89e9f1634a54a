"""What the results of all studies share: statistics, figure style and the HTML page."""
