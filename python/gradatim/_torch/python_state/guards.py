"""Whether the state that a capture used is still as it was."""

import operator
from typing import Any

import torch

from gradatim import _C
from gradatim._torch.python_state.holders import Holder
from gradatim._torch.python_state.state import Change, UsedState, changes_in
from gradatim._torch.python_state.values import signature

requires_grad = operator.attrgetter("requires_grad")


def is_plain(value: Any) -> bool:
    return type(value) is torch.Tensor and not vars(value) and value.layout == torch.strided


class Guards:
    """A tensor with one site may be replaced by one like it, since a call takes it from there."""

    def __init__(self, state: UsedState, inputs: list[torch.Tensor]) -> None:
        """The program checks the types of those `inputs` itself, which is quicker."""
        reached = state.reached
        self._polled = [
            holder
            for holder in reached.holders
            if holder.is_polled and holder not in reached.drawn_only
        ]
        self._holders = [holder for holder in reached.holders if not holder.is_polled]
        self._owners = [holder.owner for holder in self._holders]
        self._fingerprints = _C.Fingerprints()
        # The positions of the holders that have changed in some way since they last passed.
        self._doubted: set[int] = set()
        self.has_replacements = False
        checked = set(map(id, inputs))
        self._inputs = [x for x in reached.tensors if id(x) in checked]
        self._input_signatures = list(map(signature, self._inputs))
        self._input_flags = list(map(requires_grad, self._inputs))
        self._tensors = [x for x in reached.tensors if id(x) not in checked]
        self._signatures = list(map(signature, self._tensors))
        self._replaceable = {
            state.sites[id(x)]: i for i, x in enumerate(self._tensors) if id(x) in state.sites
        }

    def broken(self) -> str | None:
        """Names something that has changed, if anything has."""
        self._doubted.update(self._fingerprints.update(self._owners))
        for i in sorted(self._doubted):
            if cause := self._compare(self._holders[i]):
                return cause
            self._doubted.remove(i)
        if cause := next(filter(None, map(self._compare, self._polled)), None):
            return cause
        if (
            list(map(requires_grad, self._inputs)) != self._input_flags
            or list(map(signature, self._tensors)) != self._signatures
        ):
            return "the shape, dtype or requires_grad of a tensor"
        return None

    def have_inputs_changed(self) -> bool:
        """Whether that is why the program has refused them."""
        return list(map(signature, self._inputs)) != self._input_signatures

    def _compare(self, holder: Holder) -> str | None:
        changes = list(changes_in(holder))
        for change in changes:
            if not self._is_replacement(change):
                return str(change.site)
        for site, _, new in changes:
            self._tensors[self._replaceable[site]] = new
            self.has_replacements = True
        # A fingerprint is of addresses, so the objects that have them must be kept alive.
        holder.before = holder.read()
        holder.forget_unused()
        return None

    def _is_replacement(self, change: Change) -> bool:
        site, old, new = change
        return (
            site in self._replaceable
            and is_plain(old)
            and is_plain(new)
            and signature(new) == self._signatures[self._replaceable[site]]
            and new.stride() == old.stride()
            and not any(new is other for other in self._tensors)
        )
