"""The state that one run of a function used, and what it changed."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor

from gradatim._torch.python_state.follower import Follower
from gradatim._torch.python_state.holders import Buffer, Cache, Elements, Holder, Site
from gradatim._torch.python_state.observer import Observer, Result
from gradatim._torch.python_state.reach import Reached
from gradatim._torch.python_state.values import IMMUTABLE, differences, is_same, tensors_at


class Change(NamedTuple):
    site: Site
    old: Any
    new: Any


def changes_in(holder: Holder) -> Iterator[Change]:
    for key, before, now in holder.changes():
        for path, old, new in differences(before, now):
            yield Change(Site(holder, key, path), old, new)


def is_renewal(old: Any, new: Any) -> bool:
    return (
        type(old) is type(new) is list
        and bool(new)
        and all(type(x) in IMMUTABLE or type(x) is torch.Tensor for x in new)
        and is_same(tuple(old), tuple(new))
    )


class UsedState:
    """Its follower must see the run, which can get only at what `roots` and globals lead to."""

    def __init__(self, roots: dict[str, Any], follower: Follower | None = None) -> None:
        self.follower = follower or Follower()
        self._roots = roots
        self.follower.reach.use(roots.values())

    def add_roots(self, roots: dict[str, Any]) -> None:
        """Objects that the run is given, and that count only as far as it names them."""
        self._roots |= roots

    def run(self, observer: Observer, function: Callable[[], Result]) -> Result:
        with observer.feeding(self.follower):
            return observer.call(function)

    @functools.cached_property
    def reached(self) -> Reached:
        reached = self.follower.reach.finish(list(self._roots.items()))
        for holder in reached.holders:
            holder.forget_unused()
        return reached

    @functools.cached_property
    def sites(self) -> dict[int, Site]:
        """By id, where each tensor is that is held in just one place."""
        sites = {
            id(tensor): Site(holder, key, path)
            for holder in self.reached.holders
            if not holder.is_polled and not isinstance(holder, Cache)
            for key, value in holder.before.items()
            if issubclass(type(value), (torch.Tensor, tuple))
            for path, tensor in tensors_at(value)
        }
        return {key: site for key, site in sites.items() if self._is_only(site)}

    def _is_only(self, site: Site) -> bool:
        around = [site.holder.before[site.key]]
        for position in site.path:
            around.append(around[-1][position])
        return all(self.reached.references[id(value)] == 1 for value in around)

    def changes(self) -> list[Change]:
        holders = [*self.reached.holders, *self.follower.flags.values()]
        return [change for holder in holders for change in changes_in(holder)]

    def accept_if_renewal(self, change: Change) -> bool:
        """A new list of the same plain values or tensors is no change. Guards then watch it."""
        site, old, new = change
        if site.path or id(new) in self.reached.references or not is_renewal(old, new):
            return False
        holder = Elements(new)
        holder.is_whole, holder.name = True, str(site)
        site.holder.before[site.key] = new
        # Its tensors are now in a second place.
        for x in new:
            self.sites.pop(id(x), None)
        self.reached.holders.append(holder)
        return True

    def hidden_use(self) -> str | None:
        """Says what the run used that no guard can compare, if anything."""
        if self.follower.outside:
            return f"calls {self.follower.outside}"
        return next((f"uses {opaque}" for opaque in self.reached.opaque), None)

    def shares_an_array(self, x: torch.Tensor) -> bool:
        """Whether the tensor's storage is also that of an array which the run used."""
        start = x.untyped_storage().data_ptr()
        end = start + x.untyped_storage().nbytes()
        arrays = (holder.array() for holder in self.reached.holders if isinstance(holder, Buffer))
        return any(start - array.nbytes < array.ctypes.data < end for array in arrays)

    def undo(self, but: tuple[type[Holder], ...] = ()) -> None:
        for holder in dict.fromkeys(change.site.holder for change in self.changes()):
            if not (isinstance(holder, but) or self._is_other_threads(holder)):
                holder.restore()

    def _is_other_threads(self, holder: Holder) -> bool:
        """Whether it is a list that grew or shrank, though the run called none of its methods."""
        return (
            isinstance(holder, Elements)
            and len(holder.before) != len(holder.read())
            and id(holder.owner) not in self.reached.called
            and not any(type(x) is FakeTensor for x in holder.read().values())
        )

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.undo()
            raise
