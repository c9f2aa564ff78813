"""PMU data sources."""
