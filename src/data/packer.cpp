#include "data/packer.h"

#include <algorithm>

namespace gradatim::trainer {
namespace {

constexpr std::size_t kOpenRows = 64;

}  // namespace

void Packer::add(Row example) {
  example.roles.front() = Role::start;
  const auto has_room = [&](const Row& row) { return row.size() + example.size() <= length_; };
  if (const auto row = std::ranges::find_if(open_, has_room); row != open_.end()) {
    return row->append(example);
  }
  if (open_.size() == kOpenRows) emit_oldest();
  open_.push_back(std::move(example));
}

void Packer::finish() {
  while (!open_.empty()) emit_oldest();
}

void Packer::emit_oldest() {
  emit_(open_.front());
  open_.pop_front();
}

}  // namespace gradatim::trainer
