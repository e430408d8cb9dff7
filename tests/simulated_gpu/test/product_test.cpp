// The mapping from strides to descriptors, and the first test's bf16 and f32 cases, are those that
// passed on an H100.
#include <cublasLt.h>

#include <cmath>
#include <random>

#include "base/half.h"
#include "test/support.h"

namespace gradatim::simulated_gpu {
namespace {

// In elements. One of the first two is 1.
struct Strides {
  std::int64_t row, column, batch;
  [[nodiscard]] Strides transposed() const { return {column, row, batch}; }
};

Strides dense(std::int64_t rows, std::int64_t columns, bool transposed = false) {
  return transposed ? Strides{1, rows, rows * columns} : Strides{columns, 1, rows * columns};
}

// c[m, n] = a[m, k] b[k, n] + beta c, with dense rows in c.
struct Product {
  int m = 4, n = 4, k = 4, batch = 1;
  Strides a = dense(m, k), b = dense(k, n), c = dense(m, n);
  cudaDataType in = CUDA_R_32F, out = CUDA_R_32F;
  std::uint32_t alignment = 256;
  float beta = 0;
};

class Products : public OnGpu {
 public:
  Products() { ok(cublasLtCreate(&handle_)); }
  ~Products() override {
    for (cublasLtMatrixLayout_t layout : layouts_) cublasLtMatrixLayoutDestroy(layout);
    cublasLtDestroy(handle_);
  }

 protected:
  static constexpr std::size_t kWorkspace = 1 << 20;

  // cuBLASLt is column-major, so it is asked for the transpose: c' = b' a'.
  cublasStatus_t run(const Product& p, CUdeviceptr a, CUdeviceptr b, CUdeviceptr c) {
    const bool wide = p.in == CUDA_R_64F;
    ok(cublasLtMatmulDescCreate(&operation_, wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                                wide ? CUDA_R_64F : CUDA_R_32F));
    auto* first = operand(CUBLASLT_MATMUL_DESC_TRANSA, p.n, p.k, p.b.transposed(), p);
    auto* second = operand(CUBLASLT_MATMUL_DESC_TRANSB, p.k, p.m, p.a.transposed(), p);
    auto* result = layout(p.n, p.m, p.c.row, p.batch, p.c.batch, p.out);

    cublasLtMatmulPreference_t preference = nullptr;
    ok(cublasLtMatmulPreferenceCreate(&preference));
    ok(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                            &kWorkspace, sizeof kWorkspace));
    ok(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                                            &p.alignment, sizeof p.alignment));
    cublasLtMatmulHeuristicResult_t choice{};
    int found = 0;
    cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle_, operation_, first, second, result, result, preference, 1, &choice, &found);
    if (found == 1) {
      const std::array<float, 2> floats{1, p.beta};
      const std::array<double, 2> doubles{1, p.beta};
      const auto scale = [&](int i) {
        return wide ? &doubles[i] : static_cast<const void*>(&floats[i]);
      };
      const auto pointer = [](CUdeviceptr address) { return std::bit_cast<void*>(address); };
      status = cublasLtMatmul(handle_, operation_, scale(0), pointer(b), first, pointer(a), second,
                              scale(1), pointer(c), result, pointer(c), result, &choice.algo,
                              pointer(workspace), kWorkspace, stream);
    }
    ok(cublasLtMatmulPreferenceDestroy(preference));
    ok(cublasLtMatmulDescDestroy(operation_));
    return status;
  }

  CUdeviceptr upload_as(cudaDataType type, const std::vector<double>& values) {
    if (type == CUDA_R_64F) return upload(values);
    if (type == CUDA_R_32F) return upload(std::vector<float>(values.begin(), values.end()));
    std::vector<std::uint16_t> halves;
    for (const double x : values)
      halves.push_back(type == CUDA_R_16F ? f32_to_f16(x) : f32_to_bf16(x));
    return upload(halves);
  }

  std::vector<double> download_as(cudaDataType type, CUdeviceptr address, std::size_t count) {
    if (type == CUDA_R_64F) return download<double>(address, count);
    std::vector<double> values;
    if (type == CUDA_R_32F) {
      for (const float x : download<float>(address, count)) values.push_back(x);
      return values;
    }
    for (const std::uint16_t x : download<std::uint16_t>(address, count)) {
      values.push_back(type == CUDA_R_16F ? f16_to_f32(x) : bf16_to_f32(x));
    }
    return values;
  }

  // Of random operands, against plain loops in f64.
  double relative_error(const Product& p) {
    const auto random_array = [&](cudaDataType type, int count) {
      std::vector<double> values(count);
      for (double& x : values) x = normal_(random_);
      const CUdeviceptr address = upload_as(type, values);
      return std::pair(address, download_as(type, address, count));
    };
    const auto [a, x] = random_array(p.in, p.batch * p.m * p.k);
    const auto [b, y] = random_array(p.in, p.batch * p.k * p.n);
    const auto [c, before] = random_array(p.out, p.batch * p.m * p.n);
    ok(run(p, a, b, c));
    const std::vector<double> after = download_as(p.out, c, before.size());
    double error = 0;
    double norm = 0;
    for (int i = 0; i < std::ssize(after); ++i) {
      const double* row = &x[i / (p.m * p.n) * p.a.batch + i / p.n % p.m * p.a.row];
      const double* column = &y[i / (p.m * p.n) * p.b.batch + i % p.n * p.b.column];
      double expected = p.beta * before[i];
      for (int j = 0; j < p.k; ++j) expected += row[j * p.a.column] * column[j * p.b.row];
      error += std::pow(after[i] - expected, 2);
      norm += expected * expected;
    }
    return std::sqrt(error / norm);
  }

  CUdeviceptr workspace = allocate(kWorkspace);

 private:
  cublasLtMatrixLayout_t layout(int rows, int columns, std::int64_t lead, std::int32_t batch,
                                std::int64_t step, cudaDataType type) {
    cublasLtMatrixLayout_t& made = layouts_.emplace_back();
    ok(cublasLtMatrixLayoutCreate(&made, type, rows, columns, lead));
    ok(cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch,
                                        sizeof batch));
    ok(cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &step,
                                        sizeof step));
    return made;
  }

  // A layout describes the matrix as it is stored, before the transpose.
  cublasLtMatrixLayout_t operand(cublasLtMatmulDescAttributes_t which, int rows, int columns,
                                 Strides strides, const Product& p) {
    const cublasOperation_t transpose = strides.row == 1 ? CUBLAS_OP_N : CUBLAS_OP_T;
    ok(cublasLtMatmulDescSetAttribute(operation_, which, &transpose, sizeof transpose));
    return strides.row == 1 ? layout(rows, columns, strides.column, p.batch, strides.batch, p.in)
                            : layout(columns, rows, strides.row, p.batch, strides.batch, p.in);
  }

  cublasLtHandle_t handle_ = nullptr;
  cublasLtMatmulDesc_t operation_ = nullptr;
  std::vector<cublasLtMatrixLayout_t> layouts_;
  std::mt19937 random_;
  std::normal_distribution<double> normal_;
};

TEST_F(Products, AccumulateBatchesOfOddSizesInEightLayouts) {
  for (const auto& [in, out, tolerance] : {std::tuple{CUDA_R_16BF, CUDA_R_16BF, 3e-3},
                                           {CUDA_R_16BF, CUDA_R_32F, 1e-6},
                                           {CUDA_R_32F, CUDA_R_32F, 1e-6},
                                           {CUDA_R_16F, CUDA_R_16F, 4e-4},
                                           {CUDA_R_64F, CUDA_R_64F, 1e-14}}) {
    for (int form = 0; form < 8; ++form) {
      Product p{.m = 37, .n = 70, .k = 187, .batch = 3, .in = in, .out = out, .beta = 1};
      p.a = dense(p.m, p.k, (form & 1) != 0);
      p.b = dense(p.k, p.n, (form & 2) != 0);
      if ((form & 4) != 0) p.b.batch = 0;
      EXPECT_LT(relative_error(p), tolerance) << in << " to " << out << ", layout " << form;
    }
  }
}

TEST_F(Products, IgnoreCWithABetaOfZeroAndSpoilTheWorkspace) {
  const CUdeviceptr ones = upload(std::vector<float>(16, 1));
  const CUdeviceptr poisoned = allocate(64);
  ok(cuMemsetD8Async(workspace, 0, kWorkspace, stream));
  ok(run({}, ones, ones, poisoned));
  EXPECT_THAT(download<float>(poisoned, 16), testing::Each(4));
  EXPECT_THAT(download(workspace + kWorkspace / 2, 4), testing::Each(-1));
}

TEST_F(Products, HoldOperandsToThePromisedAlignment) {
  const CUdeviceptr view = allocate(128) + 16;
  EXPECT_EQ(run({}, view, allocate(64), allocate(64)), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(run({.alignment = 16}, view, allocate(64), allocate(64)), CUBLAS_STATUS_SUCCESS);
}

TEST_F(Products, RefuseInvalidDescriptors) {
  EXPECT_EQ(run({.a = {3, 1, 0}}, 0, 0, 0), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(run({.batch = 0}, 0, 0, 0), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(run({.batch = 2, .c = {4, 1, 15}}, 0, 0, 0), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(run({.out = CUDA_R_16BF}, 0, 0, 0), CUBLAS_STATUS_NOT_SUPPORTED);
}

TEST_F(Products, FaultOnAnOverrun) {
  ok(run({}, allocate(64), allocate(64), allocate(60)));
  EXPECT_FAULT(CUDA_ERROR_ILLEGAL_ADDRESS, "cublasLtMatmul: D of 64 bytes .* is out of bounds");
}

}  // namespace
}  // namespace gradatim::simulated_gpu
