#include "data/sequence_store.h"

#include <array>

namespace gradatim::trainer {

RowStore::RowStore() { mark_boundary(); }

void RowStore::mark_boundary() {
  const std::int64_t offset = contents_.size();
  offsets_.append(std::as_bytes(std::span(&offset, 1)));
}

void RowStore::add(const Row& row) {
  contents_.append(std::as_bytes(std::span(row.tokens)));
  contents_.append(std::as_bytes(std::span(row.roles)));
  mark_boundary();
  ++size_;

  Hasher hasher;
  hasher.add(hash_);
  hasher.add(row.tokens);
  hasher.add(row.roles);
  hash_ = hasher.finish();
}

void RowStore::flush() {
  contents_.flush();
  offsets_.flush();
}

Row RowStore::read(std::int64_t index) const {
  std::array<std::int64_t, 2> bounds{};
  offsets_.read(index * sizeof(bounds[0]), std::as_writable_bytes(std::span(bounds)));
  const auto [begin, end] = bounds;
  const std::size_t size = (end - begin) / (sizeof(hub::TokenId) + sizeof(Role));
  Row row{std::vector<hub::TokenId>(size), std::vector<Role>(size)};
  contents_.read(begin, std::as_writable_bytes(std::span(row.tokens)));
  contents_.read(begin + size * sizeof(hub::TokenId), std::as_writable_bytes(std::span(row.roles)));
  return row;
}

}  // namespace gradatim::trainer
