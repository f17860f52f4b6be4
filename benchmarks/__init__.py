"""The benchmark. Run it with `python scripts/dev.py bench`."""
