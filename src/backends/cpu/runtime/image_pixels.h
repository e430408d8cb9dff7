// Finds the pixels of an image in memory.
#pragma once

#include "backends/cpu/runtime/task.h"
#include "lowering/view.h"

namespace gradatim::cpu {

// One image of a [batch, channels, height, width] view, from some channel on.
struct ImagePixels {
  ImagePixels(const Frame& frame, const lowering::View& view, std::int64_t image,
              std::int64_t channel)
      : first(frame.at(view.address) + image * view.strides[0] + channel * view.element_bytes()),
        row_stride(view.strides[2]),
        pixel_stride(view.strides[3]) {}

  std::byte* at(std::int64_t row, std::int64_t column) const {
    return first + row * row_stride + column * pixel_stride;
  }
  float* floats(std::int64_t row, std::int64_t column) const {
    return reinterpret_cast<float*>(at(row, column));
  }

  std::byte* first;
  std::int64_t row_stride, pixel_stride;
};

}  // namespace gradatim::cpu
