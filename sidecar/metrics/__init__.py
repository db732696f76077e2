"""Records in, bounded totals out."""
