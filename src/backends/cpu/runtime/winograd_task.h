// A 3x3 convolution by Winograd's F(2x2, 3x3): 16 multiplications for a tile of 2x2 outputs, in
// place of 36. See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
//
//   y = At [(G w Gt) * (Bt x B)] A
//
// Each of the 16 elements of a transformed tile has a plane of its own, so the sum over the
// channels is 16 matrix products. Larger tiles would save more, but only in this form does each
// output depend on its own window alone, so that no NaN or large neighbour reaches it.
#pragma once

#include <functional>

#include "backends/cpu/runtime/convolution_tasks.h"

namespace gradatim::cpu {

enum class WinogradTransform : std::uint8_t {
  input,            // From 4x4 pixels to the planes.
  output,           // From the planes to 2x2 pixels.
  output_gradient,  // From 2x2 pixels to the planes.
  filter,           // From 3x3 weights to the planes.
  reversed_filter,  // The same, for the input's gradient.
  filter_gradient,  // From the planes to 3x3 weights.
};

// `pixels` has the address of each pixel of each tile, and the channels start `offset` bytes on.
// Each tile has a row in each plane. Strides are in bytes.
using WinogradImageKernel = void(std::int64_t tiles, std::int64_t channels,
                                 std::byte* const* pixels, std::int64_t offset, std::byte* planes,
                                 std::int64_t plane_stride, std::int64_t row_stride);

// For `rows` rows of one vector of filters, each of which is nine neighbouring weights.
using WinogradFilterKernel = void(std::int64_t rows, std::byte* filters,
                                  std::int64_t filter_row_stride, std::int64_t lane_stride,
                                  std::byte* planes, std::int64_t plane_stride,
                                  std::int64_t row_stride);

struct WinogradKernels {
  // A TileKernel, and the columns that one call of it takes.
  struct Product {
    KernelId kernel;
    std::int64_t columns;
  };

  std::int64_t lanes;
  std::function<KernelId(WinogradTransform)> add_transform;
  // For a multiple of 16 columns, which those of the tile divide.
  std::function<Product(std::int64_t columns)> add_product;
};

// Whether it can make this call, and is quicker than a direct convolution.
bool suits_winograd(const ConvolutionCall& call);

// The nine weights of each filter must be neighbours in memory, as must the channels of a pixel.
std::unique_ptr<Task> make_winograd_task(ConvolutionCall call, const ConvolutionParts& parts,
                                         const WinogradKernels& kernels);

}  // namespace gradatim::cpu
