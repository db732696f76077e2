"""What every stage shares: records, metric names, and facts about runtimes and data types."""
