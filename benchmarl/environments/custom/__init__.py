"""The task for an environment of your own."""
