"""ClassAds: parsing, evaluating and redacting their attributes."""
