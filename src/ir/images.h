// The composites that work on images: those of tensor/window.h and tensor/resampling.h, and their
// gradients. A pass may give one the attribute `order`: the axes of the image that it makes, as
// they are to lie in memory, outermost first.
#pragma once

#include "ir/graph.h"

namespace gradatim::ir {

// Of [batch, channels, height, width].
inline Integers channels_last() { return {0, 2, 3, 1}; }

// These match a composite and its first gradient.
bool is_convolution(const Op& op);
// Convolution or pooling.
bool is_window_composite(const Op& op);
bool is_resampling(const Op& op);
// Whether any op, in its loops too, is one of those.
bool has_images(const Graph& graph);

// The rest take the attributes of such a composite.
bool is_gradient(const Attributes& attributes);
// Whether the first result is an image, which is so for all but a weight's gradient.
bool gives_image(const Attributes& attributes);
// Whether every image of the batch shares the operand: a weight, or the taps of a resampling.
bool is_filter(const Attributes& attributes, std::size_t operand);
// False for an operand that gives only a shape, as an image does to a linear op's gradient for it.
bool is_read(const Attributes& attributes, std::size_t operand);
// The image that a resampling reads: its input, or the gradient of its output.
std::size_t resampled_operand(const Attributes& attributes);

}  // namespace gradatim::ir
