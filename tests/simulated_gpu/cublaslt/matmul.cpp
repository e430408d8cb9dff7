// Choosing an algorithm, and queueing a product.
#include <cstring>

#include "cublaslt/call.h"
#include "cublaslt/multiply.h"
#include "host_work.h"

using namespace gradatim::simulated_gpu;

namespace {

constexpr std::size_t kWorkspaceAlignment = 256;

// The most demanding algorithm that a preference allows: it needs all the workspace, and all the
// alignment that was promised.
struct Algorithm {
  static constexpr std::uint64_t kSeal = 0x616c'676f'7269'7468;
  std::uint64_t seal = kSeal;
  Preference needs;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

// With no algorithm, cuBLASLt chooses one for the default preference.
Preference needs_of(const cublasLtMatmulAlgo_t* opaque) {
  Algorithm algorithm;
  if (opaque != nullptr) std::memcpy(static_cast<void*>(&algorithm), opaque, sizeof algorithm);
  reject_unless(algorithm.seal == Algorithm::kSeal, CUBLAS_STATUS_INVALID_VALUE,
                "the algorithm did not come from the heuristic");
  return algorithm.needs;
}

Problem problem_of(cublasLtHandle_t handle, void* operation, void* a, void* b, void* c, void* d) {
  reject_unless(handle != nullptr, CUBLAS_STATUS_NOT_INITIALIZED, "the handle is null");
  return {target_of<Operation>(operation), target_of<Layout>(a), target_of<Layout>(b),
          target_of<Layout>(c), target_of<Layout>(d)};
}

double scale_factor(const Problem& problem, const void* pointer) {
  reject_unless(pointer != nullptr, CUBLAS_STATUS_INVALID_VALUE, "alpha or beta is null");
  if (problem.operation.scale_type == CUDA_R_64F) return *static_cast<const double*>(pointer);
  return *static_cast<const float*>(pointer);
}

CUdeviceptr aligned_address(const char* name, const void* pointer, std::size_t alignment) {
  const auto address = reinterpret_cast<CUdeviceptr>(pointer);
  if (address % alignment != 0) {
    throw Rejection{CUBLAS_STATUS_INVALID_VALUE, std::string(name) + " is not aligned to the " +
                                                     std::to_string(alignment) +
                                                     " bytes that the algorithm needs"};
  }
  return address;
}

}  // namespace

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int requested,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* found) {
  return catch_rejection(__func__, [&] {
    target_of<int>(found) = 0;
    reject_unless(requested >= 1, CUBLAS_STATUS_INVALID_VALUE, "no algorithm is requested");
    const Algorithm algorithm{.needs = target_of<Preference>(preference)};
    check_problem(problem_of(handle, operation, a, b, c, d), algorithm.needs);
    auto& best = target_of<cublasLtMatmulHeuristicResult_t>(results);
    best = {.workspaceSize = algorithm.needs.workspace_bytes,
            .state = CUBLAS_STATUS_SUCCESS,
            .wavesCount = 1};
    std::memcpy(&best.algo, &algorithm, sizeof algorithm);
    *found = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              std::size_t workspace_bytes, cudaStream_t stream) {
  return catch_rejection(__func__, [&] {
    const Problem problem = problem_of(handle, operation, a_layout, b_layout, c_layout, d_layout);
    const Preference needs = needs_of(algorithm);
    check_problem(problem, needs);
    reject_unless(c != d || problem.c == problem.d, CUBLAS_STATUS_INVALID_VALUE,
                  "C and D are the same memory, but have different layouts");
    reject_unless(workspace_bytes >= needs.workspace_bytes, CUBLAS_STATUS_INVALID_VALUE,
                  "the workspace is smaller than the algorithm needs");
    const Operands operands{.alpha = scale_factor(problem, alpha),
                            .beta = scale_factor(problem, beta),
                            .a = aligned_address("A", a, needs.alignments[0]),
                            .b = aligned_address("B", b, needs.alignments[1]),
                            .c = aligned_address("C", c, needs.alignments[2]),
                            .d = aligned_address("D", d, needs.alignments[3])};
    const CUdeviceptr scratch = aligned_address("the workspace", workspace, kWorkspaceAlignment);

    const CUresult queued = enqueue_host_work(stream, "cublasLtMatmul", [=] {
      // Both before and after, to spoil an operand or a result that overlaps the workspace.
      poison("the workspace", scratch, workspace_bytes, kWorkspaceAlignment);
      multiply(problem, operands);
      poison("the workspace", scratch, workspace_bytes, kWorkspaceAlignment);
    });
    reject_unless(queued == CUDA_SUCCESS, CUBLAS_STATUS_EXECUTION_FAILED,
                  "the driver refused the product");
  });
}
