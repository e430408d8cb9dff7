#include "data/packer.h"

#include <algorithm>

namespace gradatim::data {
namespace {

constexpr std::size_t kOpenSequences = 64;

}  // namespace

void Packer::add(Sequence example) {
  example.roles.front() = Role::start;
  const auto has_room = [&](const Sequence& sequence) {
    return sequence.size() + example.size() <= length_;
  };
  if (const auto sequence = std::ranges::find_if(open_, has_room); sequence != open_.end()) {
    return sequence->append(example);
  }
  if (open_.size() == kOpenSequences) emit_oldest();
  open_.push_back(std::move(example));
}

void Packer::finish() {
  while (!open_.empty()) emit_oldest();
}

void Packer::emit_oldest() {
  emit_(open_.front());
  open_.pop_front();
}

}  // namespace gradatim::data
