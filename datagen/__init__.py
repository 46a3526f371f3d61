"""Shape sets, the sweep, the parquet store and importers. Nothing here is public."""
