"""PyTorch's autograd under a recorder: gradients that the code takes, custom rules and hooks."""
