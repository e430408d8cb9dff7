#include "base/block_reader.h"

#include <xxhash.h>

#include <algorithm>
#include <new>
#include <utility>

namespace gradatim {
namespace {

constexpr std::size_t kBlockBytes = std::size_t{4} << 20;

}  // namespace

std::span<const std::byte> BlockReader::next() {
  if (is_done()) return {};
  if (data_->memory() == nullptr) {
    const std::size_t first = std::exchange(offset_, size_);
    return {data_->data() + first, size_ - first};
  }
  buffer_.resize(std::min(kBlockBytes, size_ - offset_));
  data_->read(offset_, buffer_);
  offset_ += buffer_.size();
  return buffer_;
}

Hash hash_blocks(BlockReader blocks) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  if (!state) throw std::bad_alloc();
  XXH3_128bits_reset(state.get());
  while (!blocks.is_done()) {
    const std::span<const std::byte> block = blocks.next();
    XXH3_128bits_update(state.get(), block.data(), block.size());
  }
  const XXH128_hash_t hash = XXH3_128bits_digest(state.get());
  return {.low = hash.low64, .high = hash.high64};
}

}  // namespace gradatim
