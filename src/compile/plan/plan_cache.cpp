#include "compile/plan/plan_cache.h"

#include "base/os.h"
#include "base/stopwatch.h"
#include "compile/plan/plan_format.h"
#include "compile/plan/planner_hash.h"
#include "lowering/describe.h"

namespace gradatim::detail {
namespace {

// A shorter plan is made in a few milliseconds, and lazy reads would fill the folder with them.
constexpr int kLeastCachedCommands = 128;

void hash_into(Hasher& hasher, const ProgramOptions& options) {
  // A new option must be added here, or this does not compile.
  const auto& [device, threads, check_nan, memory_budget, idle_bytes, communicator, shards_state,
               shardings, keeps_marks, precision, resident, resident_outputs, alignments, tf32] =
      options;
  const auto add = [&](const auto&... values) { (hasher.add(values), ...); };
  add(device.kind(), threads, check_nan, memory_budget, idle_bytes, shards_state, keeps_marks,
      precision, resident, resident_outputs, alignments, options.ranks(), shardings.size());
  for (const auto& [is_state, is_sharded] : shardings) add(is_state, is_sharded);
  const auto& [products, convolutions] = tf32;
  add(products, convolutions);
  if (!communicator) return;
  const auto& [bandwidth, latency] = communicator->link;
  add(communicator->rank(), bandwidth, latency);
}

}  // namespace

Hash plan_key(const ir::Graph& recorded, const ProgramOptions& options,
              const passes::DeviceSpec& device) {
  Hasher hasher;
  hasher.add(portable_hash(recorded));
  hash_into(hasher, options);
  device.hash_into(hasher);
  hasher.add(device.host);
  hasher.add(os::describe_machine());
  hasher.add(planner_hash());
  return hasher.finish();
}

DiskCache* plan_cache() {
  // Never destroyed: a static object's destructor may still compile a step.
  static DiskCache* const cache =
      passes::verifies_passes() ? nullptr : DiskCache::open("plan").release();
  return cache;
}

FoundPlan find_or_make_plan(const ir::Graph& recorded, const ProgramOptions& options,
                            const backends::Backend& backend, DiskCache* cache) {
  if (cache == nullptr) return {FinishedPlan::of(recorded, options, backend)};
  std::optional<Stage> stage(std::in_place, "plan cache");
  const Hash key = plan_key(recorded, options, backend.spec());
  if (const std::optional<std::string> bytes = cache->read(key)) {
    if (std::optional<FinishedPlan> plan = decode_plan(*bytes)) return {*std::move(plan), true};
  }
  stage.reset();
  FinishedPlan plan = FinishedPlan::of(recorded, options, backend);
  stage.emplace("plan cache");
  if (count_commands(plan.commands.list).all >= kLeastCachedCommands)
    cache->write(key, encode(plan));
  return {std::move(plan)};
}

}  // namespace gradatim::detail
