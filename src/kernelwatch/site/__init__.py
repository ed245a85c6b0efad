"""The static site: the data is worked out here, and drawn by the scripts in static/."""
