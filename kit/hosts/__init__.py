"""Starts llama.cpp's programs and servers."""
