#include <fmt/format.h>
#include <gradatim/compile.h>

#include <algorithm>
#include <ostream>

#include "base/units.h"
#include "ir/origin.h"

namespace gradatim {
namespace {

// "3.0 MiB in 4 values: contract 2.0 MiB, add 1.0 MiB".
std::string by_op(const std::vector<Activation>& values) {
  if (values.empty()) return "nothing";
  std::map<std::string_view, std::int64_t> totals;
  std::int64_t total = 0;
  for (const Activation& value : values) {
    totals[value.op] += value.bytes;
    total += value.bytes;
  }
  std::vector<std::pair<std::string_view, std::int64_t>> largest(totals.begin(), totals.end());
  std::ranges::stable_sort(largest, std::greater{}, [](const auto& entry) { return entry.second; });
  constexpr std::size_t kShown = 5;
  std::string text = in_units(total) + " in " + counted(static_cast<int>(values.size()), "value");
  for (std::size_t i = 0; i < std::min(kShown, largest.size()); ++i) {
    text +=
        fmt::format("{} {} {}", i == 0 ? ":" : ",", largest[i].first, in_units(largest[i].second));
  }
  return text;
}

// "kernels 130 ms, fuse 12 ms, the rest 20 ms".
std::string slowest(std::vector<PassTime> passes) {
  constexpr std::size_t kShown = 6;
  std::ranges::stable_sort(passes, std::greater{}, &PassTime::seconds);
  for (; passes.size() > kShown; passes.pop_back()) {
    PassTime& rest = passes[passes.size() - 2];
    rest = {"the rest", rest.seconds + passes.back().seconds};
  }
  std::string text;
  for (const auto& [name, seconds] : passes)
    text += fmt::format("{}{} {:.1f} ms", text.empty() ? "" : ", ", name, 1e3 * seconds);
  return text;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Report& report) {
  if (report.compilations == 0) return out << "not compiled yet\n";
  out << fmt::format("compiled  in {:.2f} s for {}, {} ({} so far)\n", report.compile_seconds,
                     report.target, counted(report.threads, "thread"),
                     counted(report.compilations, "compilation"));
  out << "time      " << slowest(report.passes) << '\n';
  if (report.is_plan_cached) out << "plan      from the disk cache\n";
  if (report.shared_calls > 0) {
    out << fmt::format("shared    {} of layers or updates, compiled as {}\n",
                       counted(report.shared_calls, "call"),
                       counted(report.shared_bodies, "distinct call"));
  }
  if (report.precision == DType::bf16) {
    out << "precision bf16"
        << (report.has_native_bf16
                ? "\n"
                : ", which saves memory but no time: this CPU has no bf16 instructions\n");
  }
  out << fmt::format("program   {} in {}: {}, {}\n", counted(report.recorded_ops, "recorded op"),
                     counted(report.calls, "call"), counted(report.kernel_calls, "fused loop"),
                     counted(report.matmul_calls, "matrix product"));
  out << fmt::format("kernels   {} distinct: {}\n", report.kernels,
                     report.device.is_for_planning()
                         ? "none compiled, since this is only a plan"
                         : fmt::format("{} compiled, {} from the cache", report.kernels_compiled,
                                       report.kernels - report.kernels_compiled));
  if (report.device != Device::cpu()) {
    out << fmt::format("launches  {}, which move {} in kernels, {} in libraries, {} in updates\n",
                       report.launches, in_units(report.kernel_bytes_moved),
                       in_units(report.library_bytes_moved), in_units(report.update_bytes_moved));
  } else {
    out << fmt::format("threads   wait at {}; {:.1f}% of the work is serial; {} is packed\n",
                       counted(report.barriers, "barrier"), 100 * report.serial_share,
                       in_units(report.packed_bytes));
  }
  out << fmt::format("memory    {} at the peak: inputs {}, outputs {}, arena {}, scratch {}\n",
                     in_units(report.peak_bytes()), in_units(report.input_bytes),
                     in_units(report.output_bytes), in_units(report.arena_bytes),
                     in_units(report.scratch_bytes));
  std::int64_t gaps = report.arena_bytes;
  out << "arena     when fullest: ";
  for (const auto& [phase, bytes] : report.live_bytes) {
    out << fmt::format("{} {}, ", ir::to_string(phase), in_units(bytes));
    gaps -= bytes;
  }
  out << "gaps " << in_units(gaps) << '\n';
  out << "saved     " << by_op(report.saved) << "\nrecompute " << by_op(report.recomputed) << '\n';
  if (report.ranks > 1) {
    out << fmt::format("ranks     {}: each has the memory above, and sends {} in {} exchanges\n",
                       report.ranks, in_units(report.sent_bytes), report.exchanges);
  }
  if (report.breaks.empty()) out << "breaks    none\n";
  for (const auto& [reason, scope, file, line, count] : report.breaks) {
    out << fmt::format("break     {}, {} {}\n", reason, counted(count, "time"),
                       ir::describe({scope, file, line}));
  }
  for (const std::string& change : report.recompilations) out << "changed   " << change << '\n';
  return out;
}

}  // namespace gradatim
