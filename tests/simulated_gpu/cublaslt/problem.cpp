#include "cublaslt/problem.h"

#include <bit>
#include <limits>

namespace gradatim::simulated_gpu {
namespace {

void check_layout(const Layout& layout, std::uint32_t alignment) {
  constexpr std::int64_t kLargest = std::numeric_limits<std::int32_t>::max();
  reject_unless(layout.rows >= 1 && layout.columns >= 1, CUBLAS_STATUS_INVALID_VALUE,
                "a matrix is empty");
  reject_unless(layout.leading_dimension >= layout.rows, CUBLAS_STATUS_INVALID_VALUE,
                "a leading dimension is less than the number of rows");
  reject_unless(layout.leading_dimension <= kLargest && layout.columns <= kLargest,
                CUBLAS_STATUS_NOT_SUPPORTED, "a dimension does not fit in 32 bits");
  reject_unless(layout.batch_count >= 1, CUBLAS_STATUS_INVALID_VALUE, "a batch is empty");
  reject_unless(layout.batch_stride >= 0, CUBLAS_STATUS_NOT_SUPPORTED,
                "a negative batch stride is not simulated");
  reject_unless(std::has_single_bit(alignment) && alignment >= element_bytes(layout.type),
                CUBLAS_STATUS_NOT_SUPPORTED,
                "an alignment is no power of two, or is less than an element's");
}

void check_types(const Problem& problem) {
  const cudaDataType operand = problem.a.type;
  const cudaDataType result = problem.d.type;
  const bool wide = operand == CUDA_R_64F;
  reject_unless(problem.b.type == operand, CUBLAS_STATUS_NOT_SUPPORTED, "A and B differ in type");
  reject_unless(problem.c.type == result, CUBLAS_STATUS_NOT_SUPPORTED, "C and D differ in type");
  reject_unless(result == operand || (!wide && result == CUDA_R_32F), CUBLAS_STATUS_NOT_SUPPORTED,
                "D must have the type of A, or be f32 where A is bf16 or f16");
  const bool is_tf32 = operand == CUDA_R_32F && problem.uses_tf32();
  reject_unless(
      (is_tf32 ||
       problem.operation.compute_type == (wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F)) &&
          problem.operation.scale_type == (wide ? CUDA_R_64F : CUDA_R_32F),
      CUBLAS_STATUS_NOT_SUPPORTED,
      "the compute and scale types must be 64F for f64, and 32F otherwise; only f32 may use TF32");
}

void check_shapes(const Problem& problem) {
  const auto& [operation, a, b, c, d] = problem;
  for (const cublasOperation_t transpose : {operation.transpose_a, operation.transpose_b}) {
    reject_unless(transpose == CUBLAS_OP_N || transpose == CUBLAS_OP_T || transpose == CUBLAS_OP_C,
                  CUBLAS_STATUS_INVALID_VALUE, "a transpose is none of OP_N, OP_T and OP_C");
  }
  reject_unless((problem.transposes_a() ? a.columns : a.rows) == d.rows &&
                    (problem.transposes_b() ? b.columns : b.rows) == problem.depth() &&
                    (problem.transposes_b() ? b.rows : b.columns) == d.columns &&
                    c.rows == d.rows && c.columns == d.columns,
                CUBLAS_STATUS_INVALID_VALUE, "the shapes do not match");
  reject_unless(a.batch_count == d.batch_count && b.batch_count == d.batch_count &&
                    c.batch_count == d.batch_count,
                CUBLAS_STATUS_INVALID_VALUE, "the batch counts differ");
}

// Matrices may interleave, as the heads of attention do, so comparing extents would not do.
bool batch_overlaps(const Layout& layout) {
  for (std::int64_t distance = 1; distance < layout.batch_count; ++distance) {
    const std::int64_t row = distance * layout.batch_stride % layout.leading_dimension;
    const std::int64_t column = distance * layout.batch_stride / layout.leading_dimension;
    if (row < layout.rows && column < layout.columns) return true;
    if (row + layout.rows > layout.leading_dimension && column + 1 < layout.columns) return true;
  }
  return false;
}

}  // namespace

std::size_t element_bytes(cudaDataType type) {
  switch (type) {
    case CUDA_R_16BF:
    case CUDA_R_16F: return 2;
    case CUDA_R_32F: return 4;
    case CUDA_R_64F: return 8;
    default:
      throw Rejection{CUBLAS_STATUS_NOT_SUPPORTED, "only bf16, f16, f32 and f64 are simulated"};
  }
}

void check_problem(const Problem& problem, const Preference& preference) {
  const std::array layouts{problem.a, problem.b, problem.c, problem.d};
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    check_layout(layouts[i], preference.alignments[i]);
  }
  check_types(problem);
  check_shapes(problem);
  reject_unless(!batch_overlaps(problem.d), CUBLAS_STATUS_INVALID_VALUE,
                "the matrices of D overlap");
}

}  // namespace gradatim::simulated_gpu
