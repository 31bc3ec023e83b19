"""Recording, listing and searching runs."""
