"""Readers and writers of annotation formats. Every reader produces a LabelSet."""
