// Creating, changing and destroying descriptors. Their values are checked when they are used.
#include <cstring>

#include "cublaslt/call.h"

using namespace gradatim::simulated_gpu;

namespace {

template <typename Handle, typename Descriptor>
cublasStatus_t create(const char* name, Handle* handle, const Descriptor& descriptor) {
  return catch_rejection(name, [&] {
    Handle& result = target_of<Handle>(static_cast<void*>(handle));
    result = reinterpret_cast<Handle>(new Descriptor(descriptor));
  });
}

template <typename Descriptor>
cublasStatus_t destroy(const char* name, void* handle) {
  return catch_rejection(name, [&] { delete &target_of<Descriptor>(handle); });
}

template <typename Field>
void set_field(Field& field, const void* value, std::size_t bytes) {
  reject_unless(value != nullptr && bytes == sizeof field, CUBLAS_STATUS_INVALID_VALUE,
                "the value is null, or its size is not the attribute's");
  std::memcpy(&field, value, bytes);
}

[[noreturn]] void reject_attribute(int attribute) {
  throw Rejection{CUBLAS_STATUS_NOT_SUPPORTED,
                  "attribute " + std::to_string(attribute) + " is not simulated"};
}

}  // namespace

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          std::uint64_t rows, std::uint64_t columns,
                                          std::int64_t leading_dimension) {
  return create(__func__, layout,
                Layout{type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns),
                       leading_dimension});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy<Layout>(__func__, layout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, std::size_t bytes) {
  return catch_rejection(__func__, [&] {
    auto& layout = target_of<Layout>(handle);
    switch (attribute) {
      case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return set_field(layout.batch_count, value, bytes);
      case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
        return set_field(layout.batch_stride, value, bytes);
      default: reject_attribute(attribute);
    }
  });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute_type,
                                        cudaDataType_t scale_type) {
  return create(__func__, operation, Operation{compute_type, scale_type});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy<Operation>(__func__, operation);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, std::size_t bytes) {
  return catch_rejection(__func__, [&] {
    auto& operation = target_of<Operation>(handle);
    switch (attribute) {
      case CUBLASLT_MATMUL_DESC_TRANSA: return set_field(operation.transpose_a, value, bytes);
      case CUBLASLT_MATMUL_DESC_TRANSB: return set_field(operation.transpose_b, value, bytes);
      default: reject_attribute(attribute);
    }
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(__func__, preference, Preference{});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Preference>(__func__, preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, std::size_t bytes) {
  return catch_rejection(__func__, [&] {
    auto& preference = target_of<Preference>(handle);
    switch (attribute) {
      case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
        return set_field(preference.workspace_bytes, value, bytes);
      case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
        return set_field(preference.reduction_schemes, value, bytes);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
        return set_field(
            preference.alignments[attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], value,
            bytes);
      default: reject_attribute(attribute);
    }
  });
}
