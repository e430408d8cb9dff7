#include "compile/run/compute.h"

#include "compile/run/runner.h"
#include "compile/run/shards.h"

namespace gradatim::detail {
namespace {

constexpr std::size_t kMaxLoosePrograms = 256;

// The programs that belong to no step.
struct LoosePrograms {
  Runner runner{Runner::Workspace::per_run, kMaxLoosePrograms};
  // Guarded by data_mutex. A tape is valid only under that, and compiling must not hold it.
  Lru<std::shared_ptr<const ir::Graph>> graphs{kMaxLoosePrograms};
};

// Never destroyed, as its programs would outlive the JIT that they point to.
LoosePrograms& loose_programs() {
  static auto* const programs = new LoosePrograms;
  return *programs;
}

// Which device computes: the one in the options, or the one that holds the inputs.
enum class Place : std::uint8_t { given, with_data };

// The work of one call, copied out of the nodes so that it can run without the lock.
struct Job {
  StepGraph step;
  std::vector<Tensor> inputs;
  // The tensors asked for, and then the snapshots computed on the way.
  std::vector<Tensor> outputs;
  ProgramOptions options;
};

Device device_holding(const std::vector<Tensor>& inputs) {
  const Storage* largest = nullptr;
  for (const Tensor& x : inputs) {
    const Storage* data = data_of(x).get();
    if (data == nullptr || data->memory() == nullptr) continue;
    if (largest == nullptr || data->size() > largest->size()) largest = data;
  }
  return largest != nullptr ? largest->device() : Device::cpu();
}

Job make_job(std::vector<Tensor> missing, const ProgramOptions& options, Place place) {
  const Tape tape({.outputs = std::move(missing), .output_snapshots = true});
  Job job{{.key = tape.hash()}, tape.inputs(), tape.outputs(), options};
  if (place == Place::with_data) job.options.device = device_holding(job.inputs);
  job.step.sources.reserve(job.inputs.size());
  for (const Tensor& x : job.inputs) {
    const StoragePtr& data = data_of(x);
    if (!data && !node_of(x).shard.data) {
      reject("a tensor has escaped from a recording {}, and has no value; return it from there",
             describe(node_of(x).origin));
    }
    // Only a step moves state. Outside one, what is on the GPU already is read where it lies.
    const bool may_be_resident = place == Place::given
                                     ? node_of(x).role == Role::snapshot
                                     : data && data->device() == job.options.device;
    if (may_be_resident) {
      job.step.sources.emplace_back(x);
    } else {
      job.step.sources.emplace_back(StepGraph::Argument{job.step.sources.size()});
    }
  }
  auto& graphs = loose_programs().graphs;
  job.step.graph = graphs.find(job.step.key);
  if (!job.step.graph)
    graphs.add(job.step.key, job.step.graph = std::make_shared<const ir::Graph>(tape.graph()));
  return job;
}

std::vector<StoragePtr> run_job(const Job& job) {
  Launch launch = loose_programs().runner.bind(job.step, job.inputs, job.options);
  launch.run();

  const std::scoped_lock lock(data_mutex());
  const bool lasting = std::ranges::all_of(
      job.inputs, [](const Tensor& x) { return !data_of(x) || data_of(x)->owned(); });
  for (std::size_t i = 0; i < job.outputs.size(); ++i) {
    const Tensor& x = job.outputs[i];
    if (!data_of(x) && !node_of(x).shard.data && (lasting || node_of(x).role == Role::snapshot))
      set_data(x, launch.output_data()[i]);
  }
  return launch.output_data();
}

std::vector<StoragePtr> compute_with(const std::vector<Tensor>& xs, const ProgramOptions& options,
                                     Place place) {
  std::vector<StoragePtr> data;
  data.reserve(xs.size());
  std::vector<std::pair<std::size_t, Shard>> shards;
  std::vector<Tensor> missing;
  std::optional<Job> job;
  {
    const std::scoped_lock lock(data_mutex());
    for (const Tensor& x : xs) {
      if (data.emplace_back(data_of(x))) continue;
      if (const Shard& shard = node_of(x).shard; shard.data) {
        shards.emplace_back(data.size() - 1, shard);
      } else {
        missing.push_back(x);
      }
    }
    if (!missing.empty()) job = make_job(std::move(missing), options, place);
  }
  for (const auto& [i, shard] : shards) data[i] = gather_shards(shard, type_of(xs[i]));
  if (!job) return data;

  const std::vector<StoragePtr> results = run_job(*job);
  auto result = results.begin();
  for (StoragePtr& entry : data) {
    if (!entry) entry = *result++;
  }
  return data;
}

// The states that `xs` need, and that were still lazy when the step began.
std::vector<Tensor> lazy_state_behind(const std::vector<Tensor>& xs) {
  const std::scoped_lock lock(data_mutex());
  std::vector<Tensor> inputs =
      Tape({.outputs = xs, .first_node = Trace::current()->first_node()}).inputs();
  std::erase_if(inputs, [](const Tensor& x) {
    return node_of(x).role != Role::snapshot || node_of(x).inputs.empty();
  });
  return inputs;
}

}  // namespace

std::vector<StoragePtr> compute(const std::vector<Tensor>& xs, int threads) {
  return compute_with(xs, {.threads = threads}, Place::with_data);
}

StoragePtr compute(const Tensor& x, int threads) {
  return compute(std::vector{x}, threads).front();
}

std::vector<StoragePtr> compute_at_break(const std::vector<Tensor>& xs,
                                         const ProgramOptions& step) {
  // Preparing a step needs the values that it branches on, even if its GPU is not there.
  const Device device = step.device.is_for_planning() ? Device::cpu() : step.device;
  if (device != Device::cpu()) {
    // Initial weights stay out of the GPU's program, so that they equal those of a CPU run.
    for (const Tensor& state : lazy_state_behind(xs)) compute(state, step.threads);
  }
  return compute_with(xs,
                      {.device = device,
                       .threads = step.threads,
                       .check_nan = step.check_nan,
                       .precision = step.precision},
                      Place::given);
}

}  // namespace gradatim::detail
