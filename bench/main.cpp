// gradatim-bench: times one workload from cold caches, and prints one JSON line.
#include <fmt/ranges.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/os.h"
#include "gradatim/ops.h"
#include "matmul_rate.h"
#include "recording.h"
#include "recurrences.h"
#include "workloads.h"

namespace gradatim::bench {
namespace {

constexpr int max_steps = 1'000'000;
constexpr int max_budget_mib = 1 << 24;
constexpr int max_length = 1 << 20;
constexpr int max_threads = 1024;
constexpr int default_layers = 100;
constexpr int max_layers = 10'000;

// While it lives, the disk caches are in a new, empty folder.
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
  fmt::println(out, "usage: gradatim-bench WORKLOAD [--steps N] [--budget MIB] [--bf16] [--turns]");
  fmt::println(out, "                               [--device NAME] [--length N] [--keep-cache]");
  fmt::println(out, "                               [--plan THREADS] [--save-inputs FOLDER]");
  fmt::println(out, "       gradatim-bench compile [--layers N]");
  fmt::println(out, "       gradatim-bench recording [--layers N]");
  fmt::println(out, "       gradatim-bench matmul\n");
  fmt::print(out, "WORKLOAD  one of:");
  for (const Llama& workload : workloads()) fmt::print(out, " {}", workload.name);
  for (const Recurrence& workload : recurrences()) fmt::print(out, " {}", workload.name);
  for (const Mlp& workload : kMlps) fmt::print(out, " {}", workload.name);
  fmt::println(out, "\n--steps   how many to time after the first two, 1 to {} (default {})",
               max_steps, Options().steps);
  fmt::println(out, "--budget  the step's memory budget, in MiB");
  fmt::println(out, "--turns   takes the steps again for each line of standard input");
  fmt::println(out, "--device  cpu (the default), cuda or cuda:1");
  fmt::println(out, "--length  replaces that of the workload's sequences");
  fmt::println(out, "--keep-cache  uses the disk caches as they are, and not empty ones");
  fmt::println(out, "--plan    compiles for so many threads, runs nothing, and prints the plan");
  fmt::println(out, "--save-inputs  writes the first weights and the data there, for a peer");
  fmt::println(out,
               "compile   times compiling llama-135m, at any depth, with the caches as they are");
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

std::optional<Options> parse_options(std::span<const std::string_view> args) {
  Options options;
  while (!args.empty()) {
    const bool is_flag = args[0] == "--bf16" || args[0] == "--turns" || args[0] == "--keep-cache";
    if (is_flag) {
      if (args[0] == "--bf16") options.precision = DType::bf16;
      options.in_turns |= args[0] == "--turns";
      options.keeps_cache |= args[0] == "--keep-cache";
    } else if (args.size() == 1) {
      return std::nullopt;
    } else if (args[0] == "--device") {
      options.device = Device::parse(args[1]);
    } else if (args[0] == "--save-inputs") {
      options.inputs_folder = args[1];
    } else if (const auto length = parse_count(args.first(2), "--length", 0, max_length)) {
      options.length = *length;
    } else if (const auto steps = parse_count(args.first(2), "--steps", 0, max_steps)) {
      options.steps = *steps;
    } else if (const auto threads = parse_count(args.first(2), "--plan", 0, max_threads)) {
      options.planned_threads = *threads;
    } else if (const auto budget = parse_count(args.first(2), "--budget", 0, max_budget_mib)) {
      options.memory_budget = *budget * 1_MiB;
    } else {
      return std::nullopt;
    }
    args = args.subspan(is_flag ? 1 : 2);
  }
  return options;
}

// As Python's json module reads a number, even one that is not finite.
std::string json_number(double x) { return std::isfinite(x) ? fmt::format("{:.7g}", x) : "NaN"; }

std::string plan_json(const Report& step) {
  std::int64_t saved = 0;
  for (const Activation& value : step.saved) saved += value.bytes;
  std::int64_t live = 0;
  for (const auto& [phase, bytes] : step.live_bytes) live += bytes;
  return fmt::format(R"({{"seconds": {:.3f}, "peak_bytes": {}, "input_bytes": {}, )"
                     R"("arena_bytes": {}, "live_bytes": {}, "saved_bytes": {}, "threads": {}, )"
                     R"("calls": {}, "barriers": {}, "serial_share": {:.5f}, "packed_bytes": {}}})",
                     step.planning_seconds, step.peak_bytes(), step.input_bytes, step.arena_bytes,
                     live, saved, step.threads, step.calls, step.barriers, step.serial_share,
                     step.packed_bytes);
}

// False if there is no such workload in the table.
bool report(const auto& table, std::string_view name, const Options& options) {
  const auto workload = std::ranges::find_if(table, [&](const auto& w) { return w.name == name; });
  if (workload == table.end()) return false;
  std::optional<ColdCache> cache;
  if (!options.keeps_cache) cache.emplace();
  // The peers too have their CUDA context before the clock starts.
  if (options.device != Device::cpu()) device_info(options.device);
  const auto [step, first_step_seconds, step_seconds, first_loss, last_loss, gradient_norms] =
      measure(*workload, options);
  if (options.planned_threads > 0) {
    fmt::println(R"({{"peer": "gradatim", "workload": "{}", "plan": {}}})", name, plan_json(step));
    return true;
  }
  std::vector<std::string> norms;
  for (const double norm : gradient_norms) norms.push_back(json_number(norm));
  fmt::println(R"({{"peer": "gradatim", "workload": "{}", "first_step_s": {:.3f}, )"
               R"("step_s": {:.9f}, "peak_rss_mib": {}, "first_loss": {}, "last_loss": {}, )"
               R"("gradient_norms": [{}], "kernels_compiled": {}, )"
               R"("compile_s": {:.3f}, "plan": {}}})",
               name, first_step_seconds, step_seconds, os::peak_resident_bytes() >> 20,
               json_number(first_loss), json_number(last_loss), fmt::join(norms, ", "),
               step.kernels_compiled, step.compile_seconds, plan_json(step));
  return true;
}

bool has_native_bf16() {
  const ColdCache cache;
  auto step = compile([](const Tensor& x) { return -x; });
  step.prepare(zeros({1}));
  return step.report().has_native_bf16;
}

int run(std::span<const std::string_view> args) {
  const std::string_view name = args.empty() ? "" : args[0];
  if (name == "--help" || name == "-h") {
    print_usage(stdout);
    return 0;
  }
  if (name == "matmul" && args.size() == 1) {
    fmt::println(R"({{"peer": "onednn", "workload": "matmul", "gflops": {:.1f}, "bf16": {}}})",
                 matmul_gflops(), has_native_bf16());
    return 0;
  }
  if (name == "compile") {
    Llama workload = *std::ranges::find(workloads(), "llama-135m", &Llama::name);
    const auto usual = static_cast<int>(workload.layers);
    if (const auto layers = parse_count(args.subspan(1), "--layers", usual, max_layers)) {
      workload.layers = *layers;
      report_compiling(workload);
      return 0;
    }
  }
  if (name == "recording") {
    if (const auto layers = parse_count(args.subspan(1), "--layers", default_layers, max_layers)) {
      const ColdCache cache;
      report_recording(*layers);
      return 0;
    }
  }
  if (const auto options = args.empty() ? std::nullopt : parse_options(args.subspan(1))) {
    if (report(workloads(), name, *options) || report(recurrences(), name, *options) ||
        report(kMlps, name, *options))
      return 0;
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
