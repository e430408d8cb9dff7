// What every user of oneDNN needs.
#pragma once

#include <omp.h>

#include <oneapi/dnnl/dnnl.hpp>

namespace gradatim::cpu {

inline const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

// Full precision, and scratch that the program plans.
inline dnnl::primitive_attr strict_attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

// oneDNN plans a primitive for as many threads as OpenMP offers at the time.
class OneThread {
 public:
  OneThread() { omp_set_num_threads(1); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread() { omp_set_num_threads(previous_); }

 private:
  int previous_ = omp_get_max_threads();
};

}  // namespace gradatim::cpu
