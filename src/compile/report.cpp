#include <fmt/format.h>
#include <gradatim/compile.h>

#include <ostream>

#include "ir/origin.h"

namespace gradatim {
namespace {

std::string in_units(std::int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto amount = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB"}) {
    if (amount < 1024) return fmt::format("{:.1f} {}", amount, unit);
    amount /= 1024;
  }
  return fmt::format("{:.2f} GiB", amount);
}

std::string counted(int count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Report& report) {
  if (report.compilations == 0) return out << "not compiled yet\n";
  out << fmt::format("compiled  in {:.2f} s for {}, {} ({} so far)\n", report.compile_seconds,
                     report.target, counted(report.threads, "thread"),
                     counted(report.compilations, "compilation"));
  out << fmt::format("program   {} in {}: {}, {}\n", counted(report.recorded_ops, "recorded op"),
                     counted(report.calls, "call"), counted(report.kernel_calls, "fused loop"),
                     counted(report.matmul_calls, "matrix product"));
  out << fmt::format("kernels   {} distinct: {} compiled, {} from the cache\n", report.kernels,
                     report.kernels_compiled, report.kernels - report.kernels_compiled);
  out << fmt::format("memory    {} at the peak: inputs {}, outputs {}, arena {}, scratch {}\n",
                     in_units(report.peak_bytes()), in_units(report.input_bytes),
                     in_units(report.output_bytes), in_units(report.arena_bytes),
                     in_units(report.scratch_bytes));
  if (report.breaks.empty()) out << "breaks    none\n";
  for (const auto& [reason, scope, file, line, count] : report.breaks) {
    out << fmt::format("break     {}, {} {}\n", reason, counted(count, "time"),
                       ir::describe({scope, file, line}));
  }
  for (const std::string& change : report.recompilations) out << "changed   " << change << '\n';
  return out;
}

}  // namespace gradatim
