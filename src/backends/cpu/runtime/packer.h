// Packing: copying the operands of a product into the layouts that a microkernel reads quickest.
#pragma once

#include <gradatim/base.h>

#include "backends/cpu/runtime/matrix.h"
#include "backends/cpu/runtime/task.h"

namespace gradatim::cpu {

// What a PackKernel does. It reads dense *lines*, which are the rows or the columns of its source,
// and writes dense rows of *words*. A word is one element, or two of bf16 that are neighbours along
// the depth, as the instructions that multiply bf16 want them.
struct Packing {
  enum class Pairs : std::uint8_t { none, within_lines, across_lines };

  DType from;
  // Whether elements are rounded to bf16 on the way.
  bool rounds;
  DType to;
  // Whether the lines are columns.
  bool transposes;
  Pairs pairs;
  // Of words.
  int lanes;

  // The number of lines in one word, and of elements from each line.
  int word_lines() const { return pairs == Pairs::across_lines ? 2 : 1; }
  int word_length() const { return pairs == Pairs::within_lines ? 2 : 1; }
  // The kernel takes only whole blocks of this size.
  int block_lines() const { return word_lines() * (transposes ? lanes : 1); }
  int block_length() const { return word_length() * lanes; }
};

// Strides are in bytes.
using PackKernel = void(std::int64_t lines, std::int64_t length, const std::byte* from,
                        std::int64_t line_stride, std::byte* to, std::int64_t row_stride);

// A packed right operand. Its columns are cut into panels, each a dense matrix of words.
struct Panels {
  // In columns.
  std::int64_t width;
  std::int64_t row_bytes;
  // Whether a word is a pair. The padding is then zeros.
  bool has_pairs = false;

  // From one panel to the next.
  std::int64_t stride(std::int64_t depth) const;
  std::int64_t bytes(std::int64_t depth, std::int64_t columns) const;
};

// A packed left operand has dense rows. These are its padded extents.
std::int64_t packed_rows(std::int64_t rows);
std::int64_t packed_row_bytes(std::int64_t depth, DType dtype);

// Packs matrices of any size and strides.
struct Packer {
  KernelId kernel;
  Packing packing;

  // It may write as far as the next whole vector, in both directions.
  void pack(const Frame& frame, const Matrix& from, std::int64_t rows, std::int64_t columns,
            std::byte* to, std::int64_t row_stride) const;

  // The layout that `pack_left` gives.
  Matrix packed_left(std::byte* at, std::int64_t depth) const;
  // Each returns the copy at `to`.
  Matrix pack_left(const Frame& frame, const Matrix& a, std::int64_t rows, std::int64_t depth,
                   std::byte* to) const;
  // Of all the `depth`, this copies just `part`, which starts at a multiple of kDepthGrain.
  Matrix pack_right(const Frame& frame, const Panels& panels, const Matrix& b, std::int64_t depth,
                    std::int64_t columns, std::byte* to, Range part) const;

  // Two vectors of words, of any target.
  static constexpr std::int64_t kDepthGrain = 32;
};

}  // namespace gradatim::cpu
