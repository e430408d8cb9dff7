"""The same workloads in PyTorch and JAX. Run each as `python -m peers.NAME` from bench/."""
