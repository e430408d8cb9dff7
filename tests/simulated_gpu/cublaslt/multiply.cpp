#include "cublaslt/multiply.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

#include <functional>
#include <limits>
#include <stdexcept>
#include <vector>

#include "base/half.h"
#include "host_work.h"
#include "tf32.h"

namespace gradatim::simulated_gpu {
namespace {

// One matrix of a batch in device memory, read into and written from dense column-major vectors.
class DeviceMatrix {
 public:
  DeviceMatrix(const char* name, const Layout& layout, CUdeviceptr address, std::int64_t index)
      : layout_(layout) {
    const std::size_t size = element_bytes(layout.type);
    const std::size_t extent = (layout.columns - 1) * layout.leading_dimension + layout.rows;
    data_ = device_span<std::byte>(name, address + index * layout.batch_stride * size,
                                   extent * size, size)
                .data();
  }

  template <typename Real>
  void read(std::vector<Real>& dense) const {
    dense.resize(layout_.rows * layout_.columns);
    for_each([&](auto& element, std::size_t i, auto widen, auto) { dense[i] = widen(element); });
  }

  template <typename Real>
  void write(const std::vector<Real>& dense) const {
    for_each([&](auto& element, std::size_t i, auto, auto narrow) { element = narrow(dense[i]); });
  }

 private:
  // Calls visit(element, index in a dense matrix, widening function, narrowing function).
  template <typename Visit>
  void for_each(const Visit& visit) const {
    const auto walk = [&](auto* elements, auto widen, auto narrow) {
      for (std::int64_t column = 0; column < layout_.columns; ++column) {
        for (std::int64_t row = 0; row < layout_.rows; ++row) {
          visit(elements[column * layout_.leading_dimension + row], column * layout_.rows + row,
                widen, narrow);
        }
      }
    };
    auto* halves = static_cast<std::uint16_t*>(data_);
    if (layout_.type == CUDA_R_16BF) {
      walk(halves, [](auto x) { return bf16_to_f32(x); }, [](auto x) { return f32_to_bf16(x); });
    } else if (layout_.type == CUDA_R_16F) {
      walk(halves, [](auto x) { return f16_to_f32(x); }, [](auto x) { return f32_to_f16(x); });
    } else if (layout_.type == CUDA_R_32F) {
      walk(static_cast<float*>(data_), std::identity(), std::identity());
    } else {
      walk(static_cast<double*>(data_), std::identity(), std::identity());
    }
  }

  const Layout& layout_;
  void* data_;
};

// d = op(a) op(b). oneDNN is row-major, so it is asked for the transpose: d' = op(b)' op(a)'.
void dense_product(const Problem& problem, const float* a, const float* b, float* d) {
  // With one thread, the order of each sum does not depend on the host's settings.
  const int threads = omp_get_max_threads();
  omp_set_num_threads(1);
  const dnnl_status_t status =
      dnnl_sgemm(problem.transposes_b() ? 'T' : 'N', problem.transposes_a() ? 'T' : 'N',
                 problem.d.columns, problem.d.rows, problem.depth(), 1, b, problem.b.rows, a,
                 problem.a.rows, 0, d, problem.d.rows);
  omp_set_num_threads(threads);
  if (status != dnnl_success) throw std::runtime_error("oneDNN's sgemm failed");
}

void dense_product(const Problem& problem, const double* a, const double* b, double* d) {
  for (std::int64_t j = 0; j < problem.d.columns; ++j) {
    for (std::int64_t i = 0; i < problem.d.rows; ++i) {
      double sum = 0;
      for (std::int64_t k = 0; k < problem.depth(); ++k) {
        sum += a[problem.transposes_a() ? k + i * problem.a.rows : i + k * problem.a.rows] *
               b[problem.transposes_b() ? j + k * problem.b.rows : k + j * problem.b.rows];
      }
      d[i + j * problem.d.rows] = sum;
    }
  }
}

template <typename Real>
void multiply_in(const Problem& problem, const Operands& operands) {
  const auto alpha = static_cast<Real>(operands.alpha);
  const auto beta = static_cast<Real>(operands.beta);
  std::vector<Real> a, b, c, d;
  for (std::int64_t index = 0; index < problem.d.batch_count; ++index) {
    if (beta != 0) DeviceMatrix("C", problem.c, operands.c, index).read(c);
    // A card writes D while it reads A and B. Spoiling D first shows an overlap with them.
    const DeviceMatrix result("D", problem.d, operands.d, index);
    d.assign(problem.d.rows * problem.d.columns, std::numeric_limits<Real>::quiet_NaN());
    result.write(d);
    DeviceMatrix("A", problem.a, operands.a, index).read(a);
    DeviceMatrix("B", problem.b, operands.b, index).read(b);
    if constexpr (std::is_same_v<Real, float>) {
      if (problem.uses_tf32()) {
        round_to_tf32(a);
        round_to_tf32(b);
      }
    }

    dense_product(problem, a.data(), b.data(), d.data());
    for (std::size_t i = 0; i < d.size(); ++i) {
      d[i] = beta == 0 ? alpha * d[i] : alpha * d[i] + beta * c[i];
    }
    result.write(d);
  }
}

}  // namespace

void multiply(const Problem& problem, const Operands& operands) {
  if (problem.a.type == CUDA_R_64F) {
    multiply_in<double>(problem, operands);
  } else {
    multiply_in<float>(problem, operands);
  }
}

}  // namespace gradatim::simulated_gpu
