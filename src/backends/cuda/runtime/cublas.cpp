#include "backends/cuda/runtime/cublas.h"

#include <cublasLt.h>

#include "backends/cuda/runtime/memory.h"
#include "backends/cuda/runtime/per_device.h"
#include "base/error.h"

namespace gradatim::cuda {
namespace {

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
struct Cublas {
  Library library{"libcublasLt.so.13", kInstallLibraries};

  GRADATIM_IMPORT(cublasLtCreate);
  GRADATIM_IMPORT(cublasLtGetStatusString);
  GRADATIM_IMPORT(cublasLtMatmulDescCreate);
  GRADATIM_IMPORT(cublasLtMatmulDescSetAttribute);
  GRADATIM_IMPORT(cublasLtMatmulDescDestroy);
  GRADATIM_IMPORT(cublasLtMatrixLayoutCreate);
  GRADATIM_IMPORT(cublasLtMatrixLayoutSetAttribute);
  GRADATIM_IMPORT(cublasLtMatrixLayoutDestroy);
  GRADATIM_IMPORT(cublasLtMatmulPreferenceCreate);
  GRADATIM_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  GRADATIM_IMPORT(cublasLtMatmulPreferenceDestroy);
  GRADATIM_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  GRADATIM_IMPORT(cublasLtMatmul);
};
// NOLINTEND(readability-identifier-naming)

const Cublas& cublas() {
  static const Cublas& library = *new Cublas;
  return library;
}

void succeed_in(cublasStatus_t status, const char* call, const ProductShape& shape) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message =
      fmt::format("{} failed ({}) for a batch of {} of {}[{},{}] times [{},{}]", call,
                  cublas().cublasLtGetStatusString(status), shape.batch, to_string(shape.operands),
                  shape.m, shape.k, shape.k, shape.n);
  if (status == CUBLAS_STATUS_ALLOC_FAILED)
    throw OutOfMemory(message + "; end other processes that use the GPU, or set a lower budget");
  fail_unavailable(message);
}

cudaDataType_t data_type(DType dtype) {
  switch (dtype) {
    case DType::f16: return CUDA_R_16F;
    case DType::bf16: return CUDA_R_16BF;
    case DType::f32: return CUDA_R_32F;
    case DType::f64: return CUDA_R_64F;
    default: fail("internal error: cuBLASLt does not multiply {}", to_string(dtype));
  }
}

}  // namespace

void require_cublas() { cublas(); }

// cuBLASLt is column-major, so it is asked for the transpose: c' = b' a'.
struct Product::Descriptors {
  Descriptors() = default;
  Descriptors(const Descriptors&) = delete;
  Descriptors& operator=(const Descriptors&) = delete;
  ~Descriptors() {
    if (product != nullptr) lt.cublasLtMatmulDescDestroy(product);
    if (preference != nullptr) lt.cublasLtMatmulPreferenceDestroy(preference);
    for (cublasLtMatrixLayout_t layout : {first, second, result}) {
      if (layout != nullptr) lt.cublasLtMatrixLayoutDestroy(layout);
    }
  }

  const Cublas& lt = cublas();
  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDesc_t product = nullptr;
  cublasLtMatrixLayout_t first = nullptr, second = nullptr, result = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  cublasLtMatmulHeuristicResult_t choice{};
};

Product::Product(const ProductShape& shape) : shape_(shape) {}
Product::~Product() = default;

void Product::prepare(Context& context) {
  const Context::Current current(context);
  Descriptors& d = *(descriptors_ = std::make_unique<Descriptors>());
  const Cublas& lt = d.lt;
  const auto describing = [&](cublasStatus_t status) {
    succeed_in(status, "describing a product to cuBLASLt", shape_);
  };
  d.handle = per_device<cublasLtHandle_t>(context.device(), [&] {
    cublasLtHandle_t handle = nullptr;
    if (const cublasStatus_t status = lt.cublasLtCreate(&handle); status != CUBLAS_STATUS_SUCCESS) {
      fail_unavailable(fmt::format(
          "cuBLASLt does not start on {} ({}). Check that `nvidia-smi` shows CUDA 13 or later, and "
          "free memory. {}",
          context.name(), lt.cublasLtGetStatusString(status), kInstallLibraries));
    }
    return new cublasLtHandle_t(handle);
  });

  // CUBLAS_COMPUTE_32F never uses TF32.
  const bool is_double = shape_.operands == DType::f64;
  const cublasComputeType_t single =
      shape_.uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  describing(lt.cublasLtMatmulDescCreate(&d.product, is_double ? CUBLAS_COMPUTE_64F : single,
                                         is_double ? CUDA_R_64F : CUDA_R_32F));
  const auto transpose_unless_dense_rows = [&](cublasLtMatmulDescAttributes_t which,
                                               const MatrixLayout& matrix) {
    const cublasOperation_t operation = matrix.has_dense_rows ? CUBLAS_OP_N : CUBLAS_OP_T;
    describing(lt.cublasLtMatmulDescSetAttribute(d.product, which, &operation, sizeof(operation)));
  };
  transpose_unless_dense_rows(CUBLASLT_MATMUL_DESC_TRANSA, shape_.b);
  transpose_unless_dense_rows(CUBLASLT_MATMUL_DESC_TRANSB, shape_.a);

  // A layout describes the matrix as it is stored, dense axis first.
  const auto lay_out = [&](cublasLtMatrixLayout_t& layout, const MatrixLayout& matrix, DType dtype,
                           std::int64_t rows, std::int64_t columns) {
    if (matrix.has_dense_rows) std::swap(rows, columns);
    describing(
        lt.cublasLtMatrixLayoutCreate(&layout, data_type(dtype), rows, columns, matrix.leading));
    const auto count = static_cast<std::int32_t>(shape_.batch);
    describing(lt.cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                                   &count, sizeof(count)));
    describing(
        lt.cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                            &matrix.batch_stride, sizeof(matrix.batch_stride)));
  };
  lay_out(d.first, shape_.b, shape_.operands, shape_.k, shape_.n);
  lay_out(d.second, shape_.a, shape_.operands, shape_.m, shape_.k);
  lay_out(d.result, shape_.c, shape_.result, shape_.m, shape_.n);

  describing(lt.cublasLtMatmulPreferenceCreate(&d.preference));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t which, auto value) {
    describing(lt.cublasLtMatmulPreferenceSetAttribute(d.preference, which, &value, sizeof(value)));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
         static_cast<std::uint64_t>(shape_.workspace_bytes));
  // A sum that is split is then added up in f32, and in a fixed order.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
         static_cast<std::uint32_t>(shape_.b.alignment));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
         static_cast<std::uint32_t>(shape_.a.alignment));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
         static_cast<std::uint32_t>(shape_.c.alignment));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
         static_cast<std::uint32_t>(shape_.c.alignment));

  int found = 0;
  const cublasStatus_t status =
      lt.cublasLtMatmulAlgoGetHeuristic(d.handle, d.product, d.first, d.second, d.result, d.result,
                                        d.preference, 1, &d.choice, &found);
  succeed_in(status == CUBLAS_STATUS_SUCCESS && found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : status,
             "cublasLtMatmulAlgoGetHeuristic", shape_);
}

void Product::enqueue(CUstream stream, CUdeviceptr a, CUdeviceptr b, CUdeviceptr c,
                      CUdeviceptr workspace, bool accumulate) const {
  const Descriptors& d = *descriptors_;
  const auto multiply = [&]<class Scale>(Scale alpha) {
    const Scale beta = accumulate ? 1 : 0;
    return d.lt.cublasLtMatmul(d.handle, d.product, &alpha, to_pointer(b), d.first, to_pointer(a),
                               d.second, &beta, to_pointer(c), d.result, to_pointer(c), d.result,
                               &d.choice.algo, to_pointer(workspace), shape_.workspace_bytes,
                               stream);
  };
  succeed_in(shape_.operands == DType::f64 ? multiply(1.0) : multiply(1.0F), "cublasLtMatmul",
             shape_);
}

}  // namespace gradatim::cuda
