#pragma once

#include <deque>
#include <functional>

#include "data/sequence.h"

namespace gradatim::trainer {

// Puts whole examples side by side in rows. Each goes in the first of a few open rows that has
// room, which wastes little and needs no view of all the data.
class Packer {
 public:
  // `emit` hears of each finished row.
  Packer(std::int64_t length, std::function<void(const Row&)> emit)
      : length_(length), emit_(std::move(emit)) {}

  // It has from 1 to `length` tokens.
  void add(Row example);
  // Emits the rows that are still open.
  void finish();

 private:
  void emit_oldest();

  std::int64_t length_;
  std::function<void(const Row&)> emit_;
  std::deque<Row> open_;
};

}  // namespace gradatim::trainer
