// Products of f32 with bf16 or f16.
#pragma once

#include "runtime/multiplier.h"

namespace gradatim::runtime {

// Which operand is narrow, and the axis along which it is read.
struct Widening {
  bool of_a;
  bool along_depth;

  // The product that stands for `product` once the operand is widened, densely, at `data`.
  Product widened(Product product, std::byte* data = nullptr) const;
};

// Widens one block of the narrow operand after another in scratch memory, for `inner` to multiply.
class WideningMultiplier final : public Multiplier {
 public:
  // `convert` is a LoopKernel that stores its first tensor in its second.
  WideningMultiplier(Widening widening, KernelId convert, std::unique_ptr<Multiplier> inner)
      : widening_(widening), convert_(convert), inner_(std::move(inner)) {}

  std::int64_t prepare(const Product& product) override;
  void multiply(const Frame& frame, const Product& product) const override;

 private:
  Widening widening_;
  KernelId convert_;
  std::unique_ptr<Multiplier> inner_;
};

}  // namespace gradatim::runtime
