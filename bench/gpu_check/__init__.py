"""Checks the CUDA back end on a machine that has a GPU. `make gpu-check` packs it.

It imports only the standard library, since that machine may have no network.
"""
