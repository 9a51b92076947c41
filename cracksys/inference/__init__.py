"""Pixels to cracks. Start at `predictor`. Nothing here needs Ray, and only the CUDA backend needs torch."""
