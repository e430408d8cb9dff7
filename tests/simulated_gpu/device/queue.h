#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <variant>

namespace gradatim::simulated_gpu {

// Items in order, among which are waits for positions in other queues. Nothing leaves a queue until
// something that depends on it is drained, so an item that nobody waits for is as late as can be.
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
        auto entry = std::move(queue->entries_.front());
        queue->entries_.pop_front();
        ++queue->drained_;
        if (const auto* awaited = std::get_if<Position>(&entry)) {
          awaited->drain(visit);
        } else {
          visit(std::get<Item>(std::move(entry)));
        }
      }
    }
  };

  void push(Item item) { entries_.emplace_back(std::move(item)); }

  void wait_for(const Position& position) {
    if (position.queue.get() != this && !position.reached()) entries_.emplace_back(position);
  }

  [[nodiscard]] Position end() { return {this->shared_from_this(), drained_ + entries_.size()}; }

 private:
  std::deque<std::variant<Item, Position>> entries_;
  std::uint64_t drained_ = 0;
};

}  // namespace gradatim::simulated_gpu
