"""The bridge, element, date and scale of each photo, from manifests, path patterns and options."""
