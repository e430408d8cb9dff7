#include "compile/plan/plan_cache.h"

#include <gmock/gmock.h>

#include <set>

#include "base/files.h"
#include "compile/plan/plan_format.h"
#include "fuzz/generate.h"
#include "fuzz/seeds.h"
#include "ir/text.h"
#include "lowering/describe.h"
#include "support/scratch.h"

namespace gradatim::detail {
namespace {

// The plan's text once it is loaded, and the bytes of the outputs and inputs after a run.
std::vector<std::string> load_and_run(FinishedPlan plan, const oracle::Trial& trial,
                                      const backends::Backend& backend) {
  lowering::CommandList& list = plan.commands.list;
  const backends::Loaded loaded = backend.load(list);
  std::vector<std::string> found = {describe(list)};
  if (!loaded.program) return found;

  std::vector<StoragePtr> inputs;
  std::vector<StoragePtr> outputs;
  for (const ir::Array& x : trial.inputs)
    inputs.emplace_back(std::make_shared<Storage>(x.bytes.size()))->write(0, x.bytes);
  for (const ir::Value output : trial.graph.outputs())
    outputs.push_back(std::make_shared<Storage>(trial.graph.type(output).bytes()));
  loaded.program->run(inputs, outputs, Storage(list.arena_bytes + loaded.scratch_bytes), {});
  outputs.insert(outputs.end(), inputs.begin(), inputs.end());
  for (const StoragePtr& x : outputs)
    found.emplace_back(reinterpret_cast<const char*>(x->data()), x->size());
  return found;
}

class CachedPlan : public testing::TestWithParam<std::uint64_t> {};

TEST_P(CachedPlan, EqualsAFreshOne) {
  const oracle::Trial trial = oracle::generate_trial(GetParam());
  const ProgramOptions options{
      .device = GetParam() % 4 == 3 ? Device::cuda_for_planning() : Device::cpu(),
      .threads = 1 + static_cast<int>(GetParam() % 3)};
  const auto backend = backend_of(options);
  const std::string bytes = encode(FinishedPlan::of(trial.graph, options, *backend));
  const std::optional<FinishedPlan> cached = decode_plan(bytes);
  ASSERT_TRUE(cached);
  const FinishedPlan fresh = FinishedPlan::of(trial.graph, options, *backend);
  EXPECT_TRUE(encode(fresh) == bytes);
  EXPECT_TRUE(encode(*cached) == bytes);
  EXPECT_EQ(load_and_run(*cached, trial, *backend), load_and_run(fresh, trial, *backend));
}

INSTANTIATE_TEST_SUITE_P(Seed, CachedPlan, oracle::seeds(3), testing::PrintToStringParamName());

// Each product is a command.
ir::Graph chain_of_products(int length, const ir::Origin& origin = {}) {
  ir::Graph graph;
  const ir::Value x = graph.add_input({DType::f32, {4, 4}});
  ir::Value y = x;
  for (int i = 0; i < length; ++i) {
    y = graph.add({ir::OpKind::contract, {y, x}, {{"spec", std::string("mk,kn->mn")}}, origin})
            .result();
  }
  graph.set_outputs({y});
  return graph;
}

TEST(PlanKey, ChangesWithEachOptionAndOrigin) {
  const ir::Graph graph = chain_of_products(1);
  const passes::DeviceSpec spec{.name = "avx2"};
  std::vector<Hash> keys;
  for (const ProgramOptions& options : std::vector<ProgramOptions>{
           {},
           {.device = Device::cuda_for_planning()},
           {.threads = 2},
           {.check_nan = true},
           {.memory_budget = 1},
           {.idle_bytes = 1},
           {.shards_state = true},
           {.shardings = {{}}},
           {.shardings = {{.is_state = true}}},
           {.keeps_marks = true},
           {.precision = DType::bf16},
           {.resident = {true}},
           {.resident_outputs = {true}},
           {.alignments = {4}},
           {.tf32 = {.products = true}},
           {.tf32 = {.convolutions = true}},
       }) {
    keys.push_back(plan_key(graph, options, spec));
  }
  keys.push_back(plan_key(graph, {}, {.name = "avx512"}));
  keys.push_back(plan_key(graph, {}, {.name = "avx2", .host = "another oneDNN"}));
  keys.push_back(plan_key(chain_of_products(2), {}, spec));
  for (const ir::Origin& origin : std::vector<ir::Origin>{
           {.scope = "a"}, {.file = "a"}, {.line = 1}, {.phase = Phase::backward}}) {
    keys.push_back(plan_key(chain_of_products(1, origin), {}, spec));
  }
  EXPECT_EQ(std::set(keys.begin(), keys.end()).size(), keys.size());

  const std::string elsewhere = "a";
  EXPECT_EQ(plan_key(chain_of_products(1, {.scope = elsewhere}), {}, spec),
            plan_key(chain_of_products(1, {.scope = "a"}), {}, spec));
}

TEST(PlanFormat, RefusesEveryTruncationAndWhatGoesOn) {
  const std::string bytes =
      encode(FinishedPlan::of(oracle::generate_trial(0).graph, {}, *backend_of({})));
  for (std::size_t size = 0; size < bytes.size(); size += 1 + size / 50)
    ASSERT_FALSE(decode_plan(bytes.substr(0, size))) << size;
  EXPECT_FALSE(decode_plan(bytes + '\0'));
}

class PlanCache : public ScratchTest {
 protected:
  FoundPlan find(const ir::Graph& graph) { return find_or_make_plan(graph, {}, *backend, &cache); }

  std::unique_ptr<backends::Backend> backend = backend_of({});
  DiskCache cache{"plan", folder};
};

TEST_F(PlanCache, KeepsOnlyLongPlans) {
  for (const bool is_long : {false, true}) {
    const ir::Graph graph = chain_of_products(is_long ? 130 : 3, {"mlp", "main.cpp", 7});
    const FoundPlan first = find(graph);
    const FoundPlan second = find(graph);
    EXPECT_FALSE(first.was_cached);
    EXPECT_EQ(second.was_cached, is_long);
    EXPECT_EQ(describe(second.plan.commands.list), describe(first.plan.commands.list));
  }
}

TEST_F(PlanCache, ReplacesADamagedEntryAndOneThatIsNoPlan) {
  const ir::Graph graph = chain_of_products(130);
  const std::string plan = encode(find(graph).plan);
  const Hash key = plan_key(graph, {}, backend->spec());
  for (const bool has_checksum : {false, true}) {
    if (has_checksum) {
      cache.write(key, "no plan");
    } else {
      std::filesystem::resize_file(cache.entry_path(key), plan.size());
    }
    EXPECT_FALSE(find(graph).was_cached);
    EXPECT_TRUE(cache.read(key) == plan);
  }
}

}  // namespace
}  // namespace gradatim::detail
