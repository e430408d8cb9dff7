// What the entry points of cuBLASLt share.
#pragma once

#include <cstdio>

#include "cublaslt/problem.h"

namespace gradatim::simulated_gpu {

// Turns a Rejection into its status, and prints its reason. `name` is `__func__`.
template <typename Body>
cublasStatus_t catch_rejection(const char* name, const Body& body) {
  try {
    body();
    return CUBLAS_STATUS_SUCCESS;
  } catch (const Rejection& rejection) {
    std::fprintf(stderr, "simulated GPU: %s: %s\n", name, rejection.reason.c_str());
    return rejection.status;
  }
}

// What a pointer parameter, or a descriptor's opaque handle, points to.
template <typename T>
T& target_of(void* pointer) {
  reject_unless(pointer != nullptr, CUBLAS_STATUS_INVALID_VALUE, "a pointer parameter is null");
  return *static_cast<T*>(pointer);
}

}  // namespace gradatim::simulated_gpu
