"""Folders with a config and safetensors files."""
