"""One batched TorchRL environment over copies of a simulator that is not vectorised."""
