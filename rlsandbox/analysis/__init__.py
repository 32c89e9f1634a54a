"""Reading results: statistics, transfer measures, figures and the report."""
