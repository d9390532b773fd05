"""Finds the quantized layers of model files. Each folder's `model.py` reads one kind."""
