#include "generate/decoder.h"

#include <algorithm>
#include <bit>

namespace gradatim::generate {
namespace {

// Every step reads the whole cache, so it starts small.
constexpr std::int64_t kLeastCapacity = 256;
// Long enough that arithmetic, and not reading the weights, takes most of its time.
constexpr std::int64_t kChunk = 64;
// Fewer tokens than this are quicker one by one.
constexpr std::int64_t kLeastForChunk = 8;

}  // namespace

Decoder::Decoder(nn::CausalLM& model, std::int64_t max_positions, Device device, int threads)
    : model_(model),
      max_positions_(max_positions),
      is_recurrent_(model.is_recurrent()),
      step_([&model](const Tensor& token, const Tensor& at) { return model.decode(token, at); },
            {.threads = threads, .record_once = true, .device = device}),
      // With no result, the head is never computed.
      prefill_([&model](const Tensor& tokens, const Tensor& at) { model.decode(tokens, at); },
               {.threads = threads, .record_once = true, .device = device}) {}

std::int64_t Decoder::chunk() const { return std::min(kChunk, capacity_); }

void Decoder::make_room(std::int64_t tokens) {
  // Such a model computes a long text otherwise from its start, and knows it by the cache's size.
  const std::int64_t short_context = model_.short_context().value_or(max_positions_);
  const bool is_long = tokens > short_context;
  if (is_long != (capacity_ > short_context)) {
    cached_.clear();
  } else if (tokens <= capacity_) {
    return;
  }
  const auto rounded = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(tokens));
  capacity_ = std::min({std::max(rounded, kLeastCapacity), max_positions_,
                        is_long ? max_positions_ : short_context});
  model_.resize_cache(/*batch=*/1, capacity_);
}

void Decoder::prefill(std::span<const hub::TokenId> text, std::int64_t start) {
  // The chunk must lie within the cache. Its padding comes last, where no token sees it.
  start = std::min(start, capacity_ - chunk());
  std::vector<hub::TokenId> tokens(chunk());
  std::copy_n(text.begin() + start, std::min(chunk(), std::ssize(text) - start), tokens.begin());
  prefill_(tensor(tokens, {1, chunk()}), scalar(start));
}

std::vector<float> Decoder::logits_after(std::span<const hub::TokenId> text) {
  const std::int64_t last = std::ssize(text) - 1;
  make_room(last + 1);
  const auto step_at = [&](std::int64_t position) {
    return step_(tensor({text[position]}, {1, 1}), scalar(position));
  };

  std::int64_t done = std::ranges::mismatch(text, cached_).in1 - text.begin();
  // A recurrent state cannot go back, nor leave out the padding of a chunk.
  if (is_recurrent_ && (done < std::ssize(cached_) || done > last)) done = 0;
  const std::int64_t least = is_recurrent_ ? chunk() : kLeastForChunk;
  // Steps overwrite the cache past the shared prefix, so forget that part even if one fails.
  cached_.resize(is_recurrent_ ? 0 : done);
  for (; last - done >= least; done += chunk()) prefill(text, done);
  for (; done < last; ++done) step_at(done);
  const Tensor logits = step_at(last);
  cached_.assign(text.begin(), text.end());
  return logits.to_vector<float>();
}

}  // namespace gradatim::generate
