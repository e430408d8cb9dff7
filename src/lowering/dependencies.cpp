#include "lowering/dependencies.h"

#include <algorithm>

namespace gradatim::lowering {
namespace {

// A command that would be compared with more accesses than this waits for them all instead, and
// from then on stands for them.
constexpr std::size_t kLongHistory = 32;

}  // namespace

Dependencies::Dependencies(const CommandList& list)
    : list_(list), histories_(list.buffers.size()) {}

std::span<const int> Dependencies::add(const Command& command, int number) {
  number_ = number;
  found_.clear();
  const auto [reads, writes] = command.accesses();
  for (const View* view : reads) read(*view);
  for (const View* view : writes) write(*view);
  if (command.scratch) write(*command.scratch);
  order_effects(command);
  std::ranges::sort(found_);
  found_.erase(std::ranges::unique(found_).begin(), found_.end());
  return found_;
}

void Dependencies::wait_for(int command) {
  if (command >= 0 && command != number_) found_.push_back(command);
}

void Dependencies::wait_for(const Log& earlier, const Access& access) {
  for (const auto& [command, part] : earlier) {
    if (part == nullptr || access.part == nullptr || part->may_overlap(*access.part))
      wait_for(command);
  }
}

void Dependencies::order_effects(const Command& command) {
  if (contains<Gather, ScatterAdd>(command)) wait_for(last_check_);
  const bool may_fail = command.may_fail();
  if (may_fail || contains<Print, Collective>(command)) {
    wait_for(last_effect_);
    last_effect_ = number_;
  }
  if (may_fail) last_check_ = number_;
}

void Dependencies::read(const View& view) {
  if (list_.buffers[view.address.buffer].space == Buffer::Space::constant) return;
  History& history = history_of(view.address.buffer);
  const Access access = access_to(view);
  wait_for(history.writes, access);
  history.reads.push_back(access);
}

void Dependencies::write(const View& view) {
  if (list_.buffers[view.address.buffer].is_guarded) wait_for(last_check_);
  History& history = history_of(view.address.buffer);
  const bool is_long = history.writes.size() + history.reads.size() > kLongHistory;
  const Access access = is_long ? Access{number_} : access_to(view);
  wait_for(history.writes, access);
  wait_for(history.reads, access);
  if (access.part == nullptr) {
    history.writes.clear();
    history.reads.clear();
  }
  history.writes.push_back(access);
}

Dependencies::Access Dependencies::access_to(const View& view) const {
  if (view.distinct_bytes() >= list_.buffers[view.address.buffer].bytes) return {number_};
  return {number_, &view};
}

Dependencies::History& Dependencies::history_of(int buffer) {
  History& history = histories_[buffer];
  if (!history.is_placed && list_.buffers[buffer].space == Buffer::Space::arena) {
    history.is_placed = true;
    take_over_bytes(buffer);
  }
  return history;
}

// The temporaries that lay there are dead by now, as far as the list's own order goes.
void Dependencies::take_over_bytes(int buffer) {
  const std::int64_t begin = list_.buffers[buffer].at;
  const std::int64_t end = begin + list_.buffers[buffer].bytes;
  if (begin == end) return;
  auto next = tenants_.upper_bound(begin);
  if (next != tenants_.begin() && std::prev(next)->second.end > begin) --next;
  while (next != tenants_.end() && next->first < end) {
    const Tenant tenant = next->second;
    inherit(histories_[buffer], histories_[tenant.buffer]);
    if (next->first <= begin) {
      next++->second.end = begin;
    } else {
      next = tenants_.erase(next);
    }
    if (tenant.end > end) next = tenants_.emplace_hint(next, end, tenant);
  }
  tenants_.insert_or_assign(next, begin, Tenant{end, buffer});
}

// To its heir, any access to a dead temporary counts as a write of the whole.
void Dependencies::inherit(History& heir, History& previous) {
  if (previous.writes.size() + previous.reads.size() > kLongHistory) {
    wait_for(previous.writes, {number_});
    wait_for(previous.reads, {number_});
    previous.writes.clear();
    previous.writes.push_back({number_});
    previous.reads.clear();
  }
  for (const Log* accesses : {&previous.writes, &previous.reads}) {
    for (const Access& access : *accesses) heir.writes.push_back({access.command});
  }
}

}  // namespace gradatim::lowering
