// cuBLASLt's descriptors, and which of their combinations are valid.
#pragma once

#include <cublasLt.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

namespace gradatim::simulated_gpu {

// A call is invalid, or asks for what is not simulated.
struct Rejection {
  cublasStatus_t status;
  std::string reason;
};

inline void reject_unless(bool condition, cublasStatus_t status, const char* reason) {
  if (!condition) throw Rejection{status, reason};
}

// A batch of column-major matrices, as they are stored. Strides are in elements.
struct Layout {
  cudaDataType type;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t leading_dimension;
  std::int32_t batch_count = 1;
  std::int64_t batch_stride = 0;

  bool operator==(const Layout&) const = default;
};

struct Operation {
  cublasComputeType_t compute_type;
  cudaDataType scale_type;
  cublasOperation_t transpose_a = CUBLAS_OP_N;
  cublasOperation_t transpose_b = CUBLAS_OP_N;
};

// What the caller promises the heuristic. An algorithm keeps a copy, and holds the caller to it.
struct Preference {
  std::uint64_t workspace_bytes = 0;
  // Of A, B, C and D.
  std::array<std::uint32_t, 4> alignments{256, 256, 256, 256};
  // It has no effect, as no sum is split.
  std::uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
};

// D = alpha op(A) op(B) + beta C.
struct Problem {
  Operation operation;
  Layout a, b, c, d;

  [[nodiscard]] bool transposes_a() const { return operation.transpose_a != CUBLAS_OP_N; }
  [[nodiscard]] bool transposes_b() const { return operation.transpose_b != CUBLAS_OP_N; }
  [[nodiscard]] bool uses_tf32() const {
    return operation.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32;
  }
  // The length of each sum.
  [[nodiscard]] std::int64_t depth() const { return transposes_a() ? a.rows : a.columns; }
};

// These throw a Rejection.
[[nodiscard]] std::size_t element_bytes(cudaDataType type);
void check_problem(const Problem& problem, const Preference& preference);

}  // namespace gradatim::simulated_gpu
