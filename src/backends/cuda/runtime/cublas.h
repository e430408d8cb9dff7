// Matrix products by cuBLASLt.
#pragma once

#include <gradatim/base.h>

#include <compare>

#include "backends/cuda/runtime/launch.h"

namespace gradatim::cuda {

// A batch of matrices that are dense along one axis. Distances are in elements.
struct MatrixLayout {
  bool has_dense_rows;
  // From one row to the next, or else from one column to the next.
  std::int64_t leading;
  std::int64_t batch_stride;
  // In bytes, of the first element.
  std::int64_t alignment;

  auto operator<=>(const MatrixLayout&) const = default;
};

// c[batch, m, n] = a[batch, m, k] b[batch, k, n], where c has dense rows.
struct ProductShape {
  std::int64_t batch, m, n, k;
  DType operands, result;
  MatrixLayout a, b, c;
  std::int64_t workspace_bytes;
  bool uses_tf32 = false;

  auto operator<=>(const ProductShape&) const = default;
};

// Loads the library, or throws with the remedy.
void require_cublas();

// The algorithm is the first that cuBLASLt's heuristic proposes among those that add in a fixed
// order, so the bits repeat.
class Product {
 public:
  explicit Product(const ProductShape& shape);
  Product(const Product&) = delete;
  Product& operator=(const Product&) = delete;
  ~Product();

  // Loads the library if need be, and chooses the algorithm.
  void prepare(Context& context);
  void enqueue(CUstream stream, CUdeviceptr a, CUdeviceptr b, CUdeviceptr c, CUdeviceptr workspace,
               bool accumulate) const;

 private:
  struct Descriptors;

  ProductShape shape_;
  std::unique_ptr<Descriptors> descriptors_;
};

}  // namespace gradatim::cuda
