"""Train a `multiscale` network from random weights, with a pretrained teacher and augmentation on the device."""
