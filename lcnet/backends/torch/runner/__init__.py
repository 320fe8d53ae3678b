"""Inference at a GPU's pace. It computes what `LeelaModel` defines, in fewer and larger steps."""
