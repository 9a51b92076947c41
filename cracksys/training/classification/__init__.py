"""The task of the `paper` and `cifar` architectures: predict one class for each window."""
