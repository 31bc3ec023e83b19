"""The catalog and data folder of one machine."""
