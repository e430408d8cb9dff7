#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <variant>
#include <vector>

namespace gradatim::simulated_gpu {

// Items in order, among which are waits for positions in other queues. Nothing leaves a queue until
// something that depends on it is drained, so an item that nobody waits for is as late as can be.
// The items of a hurried queue instead go ahead of those of a queue that is yet to wait for them.
template <typename Item>
class Queue : public std::enable_shared_from_this<Queue<Item>> {
 public:
  // The place after the first `count` entries that a queue was ever given.
  struct Position {
    std::shared_ptr<Queue> queue;
    std::uint64_t count;

    [[nodiscard]] bool reached() const { return queue->drained_ >= count; }

    // Hands `visit` all that must come before this position, and nothing else.
    template <typename Visit>
    void drain(const Visit& visit) const {
      while (!reached()) {
        queue->drain_hurried(visit);
        queue->drain_one(visit);
      }
    }
  };

  void push(Item item) { entries_.emplace_back(std::move(item)); }

  void wait_for(const Position& position) {
    if (position.queue.get() == this || position.reached()) return;
    entries_.emplace_back(position);
    if (position.queue->is_hurried_) hurried_.push_back(position);
  }

  void hurry() { is_hurried_ = true; }

  [[nodiscard]] Position end() { return {this->shared_from_this(), drained_ + entries_.size()}; }

 private:
  template <typename Visit>
  void drain_one(const Visit& visit) {
    auto entry = std::move(entries_.front());
    entries_.pop_front();
    ++drained_;
    if (const auto* awaited = std::get_if<Position>(&entry)) {
      awaited->drain(visit);
    } else {
      visit(std::get<Item>(std::move(entry)));
    }
  }

  [[nodiscard]] bool is_blocked() const {
    const auto* awaited = std::get_if<Position>(&entries_.front());
    return awaited != nullptr && !awaited->reached();
  }

  template <typename Visit>
  void drain_hurried(const Visit& visit) {
    for (const Position& position : hurried_) {
      while (!position.reached() && !position.queue->is_blocked()) position.queue->drain_one(visit);
    }
    std::erase_if(hurried_, [](const Position& position) { return position.reached(); });
  }

  std::deque<std::variant<Item, Position>> entries_;
  std::uint64_t drained_ = 0;
  bool is_hurried_ = false;
  // The positions in hurried queues that it is yet to wait for.
  std::vector<Position> hurried_;
};

}  // namespace gradatim::simulated_gpu
