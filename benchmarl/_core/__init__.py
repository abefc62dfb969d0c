"""Plumbing shared by every layer: settings, YAML, registries, files and random streams."""
