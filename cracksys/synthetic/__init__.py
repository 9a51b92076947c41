"""Generated images for training, the demo and the tests.

A seed determines an image exactly. Reordering the calls to a random generator changes the image, and therefore the
weights that training produces for that seed.
"""
