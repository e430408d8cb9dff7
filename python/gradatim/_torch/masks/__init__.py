"""Tensors whose extent depends on values, as that of `x[mask]` does.

Such a tensor is padded to the most rows that it could have, so that one program serves every count.
A function with a *masked form* (`forms.py`) runs on the padded tensor, and keeps the padding out of
its result. For any other, the count becomes a decision, and the tensor an ordinary one.
"""
