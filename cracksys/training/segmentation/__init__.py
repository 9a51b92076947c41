"""The task of the `fast` architecture: predict a crack score for every 2 x 2 pixels."""
