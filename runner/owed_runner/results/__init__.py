"""What a run found: statistics, the summary and exported trials."""
