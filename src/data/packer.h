#pragma once

#include <deque>
#include <functional>

#include "data/sequence.h"

namespace gradatim::data {

// Packs whole examples into sequences by first fit over a few open sequences. That wastes little,
// and works on a stream.
class Packer {
 public:
  // `emit` is called with each finished sequence.
  Packer(std::int64_t length, std::function<void(const Sequence&)> emit)
      : length_(length), emit_(std::move(emit)) {}

  // The example has from 1 to `length` tokens.
  void add(Sequence example);
  // Emits the sequences that are still open.
  void finish();

 private:
  void emit_oldest();

  std::int64_t length_;
  std::function<void(const Sequence&)> emit_;
  std::deque<Sequence> open_;
};

}  // namespace gradatim::data
