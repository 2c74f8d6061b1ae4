"""Rough products on an NVIDIA GPU. Only this folder imports CuPy, and only when it is asked for."""
