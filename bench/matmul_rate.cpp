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
  return 2e-9 * size * size * size / std::ranges::min(seconds);
}

}  // namespace gradatim::bench
