"""Bytes to upright pixels: decoding, EXIF, quality checks, geometry and drawing."""
