// Which loop nests have their rows cut into chunks: those with too few rows for the threads, and
// those that would walk down the columns of a large matrix.
#include <algorithm>
#include <numeric>

#include "backends/cpu/load.h"
#include "lowering/reduction_chunks.h"

namespace gradatim::cpu {
namespace {

using lowering::LoopNest;

// A second stage, with its barrier, costs as much as sweeping so many elements.
constexpr std::int64_t kStageElements = 32 << 10;
// A matrix of fewer elements stays in the caches, where any order of reading is quick.
constexpr std::int64_t kCachedElements = 512 << 10;
// The processor prefetches along so many rows at once. A reduction takes more of them, since each
// of its chunks leaves a row of partial results.
constexpr std::int64_t kStreamedRows = 8;
constexpr std::int64_t kStreamedRowsOfReduction = 32;

// A length of up to `wanted` that leaves no remainder, which would be a command of its own.
std::int64_t even_length(std::int64_t extent, std::int64_t wanted) {
  constexpr std::int64_t kTries = 64;
  for (std::int64_t length = wanted; length > std::max(wanted * 3 / 4, wanted - kTries); --length) {
    if (extent % length == 0) return length;
  }
  return wanted;
}

// A kernel with its vectors across rows reads a narrow matrix in order, and a wider one a strip of
// columns at a time.
std::optional<std::int64_t> length_for_streaming(const LoopNest& nest, const KernelCall& call) {
  if (!call.vectors_on_outer || call.outer.extent <= kVectorGrain) return std::nullopt;
  const bool reduces = std::ranges::any_of(nest.kernel.nodes(), &lowering::Kernel::Node::reduces);
  const std::int64_t rows = reduces ? kStreamedRowsOfReduction : kStreamedRows;
  if (numel(nest.shape) < kCachedElements || call.inner.extent < 2 * rows) return std::nullopt;
  return even_length(call.inner.extent, rows);
}

std::optional<std::int64_t> length_for_threads(const LoopNest& nest, const KernelCall& call,
                                               int threads) {
  const std::int64_t elements = numel(nest.shape);
  const std::int64_t blocks = call.blocks();
  const int parts = count_parts(elements, elements, threads);
  // What the busiest thread has to do, with whole rows and with chunks.
  const std::int64_t whole = elements / blocks * ceil_div(blocks, parts);
  const std::int64_t chunked = elements / parts + kStageElements;
  const std::int64_t length = call.inner.extent / (parts / std::gcd<std::int64_t>(blocks, parts));
  if (4 * whole < 5 * chunked || length < kVectorGrain) return std::nullopt;
  return length;
}

}  // namespace

void legalize_loop_nest(CommandBuilder& out, Command command, const Setting& setting) {
  const auto length_for = [&](const LoopNest& nest) -> std::optional<std::int64_t> {
    if (setting.is_native || numel(nest.shape) < kStageElements) return std::nullopt;
    const KernelCall call = choose_loops(nest);
    const auto length = length_for_streaming(nest, call);
    return length ? length : length_for_threads(nest, call, setting.threads);
  };
  add_in_chunks(out, std::move(command), {.length_for = length_for});
}

}  // namespace gradatim::cpu
