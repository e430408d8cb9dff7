#include "data/sequence_store.h"

#include <array>

namespace gradatim::data {

SequenceStore::SequenceStore() { mark_boundary(); }

void SequenceStore::mark_boundary() {
  const std::int64_t offset = contents_.size();
  offsets_.append(std::as_bytes(std::span(&offset, 1)));
}

void SequenceStore::add(const Sequence& sequence) {
  contents_.append(std::as_bytes(std::span(sequence.tokens)));
  contents_.append(std::as_bytes(std::span(sequence.roles)));
  mark_boundary();
  ++size_;

  Hasher hasher;
  hasher.add(hash_);
  hasher.add(sequence.tokens);
  hasher.add(sequence.roles);
  hash_ = hasher.finish();
}

void SequenceStore::flush() {
  contents_.flush();
  offsets_.flush();
}

Sequence SequenceStore::read(std::int64_t index) const {
  std::array<std::int64_t, 2> bounds{};
  offsets_.read(index * sizeof(bounds[0]), std::as_writable_bytes(std::span(bounds)));
  const auto [begin, end] = bounds;
  const std::size_t size = (end - begin) / (sizeof(hub::TokenId) + sizeof(Role));
  Sequence sequence{std::vector<hub::TokenId>(size), std::vector<Role>(size)};
  contents_.read(begin, std::as_writable_bytes(std::span(sequence.tokens)));
  contents_.read(begin + size * sizeof(hub::TokenId),
                 std::as_writable_bytes(std::span(sequence.roles)));
  return sequence;
}

}  // namespace gradatim::data
