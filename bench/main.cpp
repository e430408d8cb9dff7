// gradatim-bench: times one workload from a cold kernel cache, and prints one JSON line.
#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/os.h"
#include "matmul_rate.h"
#include "recording.h"
#include "workloads.h"

namespace gradatim::bench {
namespace {

constexpr int default_steps = 5;
constexpr int max_steps = 1'000'000;
constexpr int default_layers = 100;
constexpr int max_layers = 10'000;

// While it lives, the kernel cache is a new, empty folder.
class ColdCache {
 public:
  ColdCache() : path_(std::filesystem::temp_directory_path() / "gradatim-bench-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) {
      fail("cannot create {}: {}", path_, std::generic_category().message(errno));
    }
    setenv("GRADATIM_CACHE_DIR", path_.c_str(), /*replace=*/1);
  }
  ColdCache(const ColdCache&) = delete;
  ColdCache& operator=(const ColdCache&) = delete;
  ~ColdCache() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

 private:
  std::string path_;
};

void print_usage(std::FILE* out) {
  fmt::println(out, "usage: gradatim-bench WORKLOAD [--steps N]");
  fmt::println(out, "       gradatim-bench recording [--layers N]");
  fmt::println(out, "       gradatim-bench matmul\n");
  fmt::print(out, "WORKLOAD  one of:");
  for (const Llama& workload : workloads()) fmt::print(out, " {}", workload.name);
  fmt::println(out, "\n--steps   how many to time after the first two, 1 to {} (default {})",
               max_steps, default_steps);
  fmt::println(out, "recording times the recording of a Llama, by default of {} layers",
               default_layers);
  fmt::println(out, "matmul    measures oneDNN's f32 matrix product on this machine");
}

std::optional<int> parse_count(std::span<const std::string_view> options, std::string_view name,
                               int usual, int most) {
  if (options.empty()) return usual;
  if (options.size() != 2 || options[0] != name) return std::nullopt;
  const std::string_view text = options[1];
  int count = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), count).ptr;
  if (end != text.data() + text.size() || count < 1 || count > most) return std::nullopt;
  return count;
}

void report(const Llama& workload, int steps) {
  const ColdCache cache;
  const Figures figures = measure(workload, steps);
  fmt::println(R"({{"peer": "gradatim", "workload": "{}", "first_step_s": {:.3f}, )"
               R"("step_s": {:.7f}, "peak_rss_mib": {}, "last_loss": {:.5g}, )"
               R"("compile_s": {:.3f}}})",
               workload.name, figures.first_step_seconds, figures.step_seconds,
               os::peak_resident_bytes() >> 20, figures.last_loss, figures.compile_seconds);
}

int run(std::span<const std::string_view> args) {
  const std::string_view name = args.empty() ? "" : args[0];
  if (name == "--help" || name == "-h") {
    print_usage(stdout);
    return 0;
  }
  if (name == "matmul" && args.size() == 1) {
    fmt::println(R"({{"peer": "onednn", "workload": "matmul", "gflops": {:.1f}}})",
                 matmul_gflops());
    return 0;
  }
  if (name == "recording") {
    if (const auto layers = parse_count(args.subspan(1), "--layers", default_layers, max_layers)) {
      const ColdCache cache;
      report_recording(*layers);
      return 0;
    }
  }
  const auto workload = std::ranges::find(workloads(), name, &Llama::name);
  if (workload != workloads().end()) {
    if (const auto steps = parse_count(args.subspan(1), "--steps", default_steps, max_steps)) {
      report(*workload, *steps);
      return 0;
    }
  }
  print_usage(stderr);
  return 2;
}

}  // namespace
}  // namespace gradatim::bench

int main(int argc, char** argv) {
  try {
    return gradatim::bench::run(std::vector<std::string_view>(argv + 1, argv + argc));
  } catch (const std::exception& error) {
    fmt::println(stderr, "gradatim-bench: {}", error.what());
    return 1;
  }
}
