#include "matmul_rate.h"

#include <dnnl.hpp>
#include <random>

#include "timing.h"

namespace gradatim::bench {

double matmul_gflops() {
  constexpr dnnl::memory::dim size = 2048;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const dnnl::memory::desc square({size, size}, dnnl::memory::data_type::f32,
                                  dnnl::memory::format_tag::ab);
  const dnnl::matmul matmul(dnnl::matmul::primitive_desc(engine, square, square, square));

  // Zeros would draw less power, and so could run at a higher clock than real data.
  std::mt19937 generator(0);
  std::normal_distribution<float> normal;
  std::unordered_map<int, dnnl::memory> arguments;
  for (const int role : {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}) {
    const dnnl::memory matrix(square, engine);
    std::generate_n(static_cast<float*>(matrix.get_data_handle()), size * size,
                    [&] { return normal(generator); });
    arguments.emplace(role, matrix);
  }

  const std::vector<double> seconds = time_calls(20, [&] {
    matmul.execute(stream, arguments);
    stream.wait();
  });
  // With AVX2 its older interface, which packs the operands, is the quicker by far.
  const auto data = [&](int role) {
    return static_cast<float*>(arguments.at(role).get_data_handle());
  };
  const std::vector<double> packed = time_calls(20, [&] {
    dnnl::sgemm('N', 'N', size, size, size, 1, data(DNNL_ARG_SRC), size, data(DNNL_ARG_WEIGHTS),
                size, 0, data(DNNL_ARG_DST), size);
  });
  return 2e-9 * size * size * size / std::min(std::ranges::min(seconds), std::ranges::min(packed));
}

}  // namespace gradatim::bench
