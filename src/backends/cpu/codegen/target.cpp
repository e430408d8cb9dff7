#include "backends/cpu/codegen/target.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/os.h"

namespace gradatim::cpu {
namespace {

constexpr std::array<std::string_view, 3> kNamesBestFirst = {"avx512", "avx2", "portable"};

bool host_has(std::initializer_list<const char*> features) {
  static const llvm::StringMap<bool> kHost = llvm::sys::getHostCPUFeatures();
  return std::ranges::all_of(features, [](const char* feature) { return kHost.lookup(feature); });
}

Target generic_target(const std::string& triple) {
  return {.name = "portable", .triple = triple, .cpu = "generic", .lanes = 4, .registers = 32};
}

}  // namespace

// x86 targets are levels of the ABI rather than processor models, so that all machines of one
// level run the same code and can share a cache.
std::vector<Target> supported_targets() {
  const std::string triple = llvm::sys::getProcessTriple();
  if (!triple.starts_with("x86_64")) return {generic_target(triple)};

  const bool v3 = host_has({"avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"});
  const bool v4 = v3 && host_has({"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"});
  std::vector<Target> targets;
  if (v4) {
    targets.push_back(
        {.name = "avx512", .triple = triple, .cpu = "x86-64-v4", .lanes = 16, .registers = 32});
  }
  if (v3) {
    targets.push_back(
        {.name = "avx2", .triple = triple, .cpu = "x86-64-v3", .lanes = 8, .registers = 16});
  }
  targets.push_back(
      {.name = "portable", .triple = triple, .cpu = "x86-64", .lanes = 4, .registers = 16});
  return targets;
}

Target best_target_up_to(std::string_view name) {
  const auto rank = [](std::string_view of) { return std::ranges::find(kNamesBestFirst, of); };
  if (rank(name) == kNamesBestFirst.end()) {
    fail("GRADATIM_TARGET is '{}'; set it to avx512, avx2 or portable, or leave it unset", name);
  }
  const std::vector<Target> targets = supported_targets();
  return *std::ranges::find_if(
      targets, [&](const Target& target) { return rank(target.name) >= rank(name); });
}

const Target& host_target() {
  static const Target kHost = [] {
    const auto cap = os::environment("GRADATIM_TARGET");
    return cap ? best_target_up_to(*cap) : supported_targets().front();
  }();
  return kHost;
}

Target aarch64_target() { return generic_target("aarch64-unknown-linux-gnu"); }

}  // namespace gradatim::cpu
