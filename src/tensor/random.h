#pragma once

#include <gradatim/state.h>
#include <gradatim/tensor.h>

namespace gradatim::detail {

// The first of the consecutive keys for `draws` draws. It advances the thread's generator, which
// is state like any other.
Tensor next_key(std::int64_t draws = 1);

// The id of that state.
std::uint64_t generator_id();

// That state itself.
Buffer& generator();

// While it lives, this thread draws from another generator.
class GeneratorGuard {
 public:
  explicit GeneratorGuard(std::shared_ptr<Slot> other);
  GeneratorGuard(const GeneratorGuard&) = delete;
  GeneratorGuard& operator=(const GeneratorGuard&) = delete;
  ~GeneratorGuard();

 private:
  std::shared_ptr<Slot> own_;
};

// Rejects a dropout probability outside [0, 1].
void check_probability(double p);

// Dropout of an f32 or f64 tensor, as a pure function of the key.
Tensor drop(const Tensor& x, double p, const Tensor& key);

}  // namespace gradatim::detail
