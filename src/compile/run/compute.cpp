#include "compile/run/compute.h"

#include <map>

#include "base/lru.h"
#include "compile/plan/executable.h"
#include "compile/run/parts.h"
#include "tensor/capture.h"
#include "tensor/context.h"

namespace gradatim::detail {
namespace {

constexpr std::size_t kMaxLoosePrograms = 256;

// Guarded by data_mutex. Never destroyed, as its programs would outlive the JIT that they point to.
Lru<ExecutablePtr>& programs() {
  static auto* const cache = new Lru<ExecutablePtr>(kMaxLoosePrograms);
  return *cache;
}

// The work of one call, copied out of the nodes so that it can run without the lock.
struct Job {
  // An input that is held in parts is null until it has been gathered.
  std::vector<StoragePtr> inputs;
  std::map<std::size_t, std::pair<Part, ir::Type>> parts;
  // The tensors asked for, and then the snapshots computed on the way.
  std::vector<Tensor> outputs;
  Hash key;
  // If the cache has no executable, the graph to compile.
  ExecutablePtr executable;
  ir::Graph graph;
};

Job prepare(std::vector<Tensor> missing, const ProgramOptions& options) {
  const Tape tape({.outputs = std::move(missing), .output_snapshots = true});
  Job job{.outputs = tape.outputs()};
  for (const Tensor& input : tape.inputs()) {
    if (const Part& part = node_of(input).part; part.data) {
      job.parts.try_emplace(job.inputs.size(), part, type_of(input));
    } else if (!data_of(input)) {
      reject("a tensor has escaped from a recording {}, and has no value; return it from there",
             describe(node_of(input).origin));
    }
    job.inputs.push_back(data_of(input));
  }
  Hasher hasher;
  hasher.add(tape.hash());
  hasher.add(options.threads);
  hasher.add(options.check_nan);
  hasher.add(options.precision);
  job.key = hasher.finish();
  job.executable = programs().find(job.key);
  if (!job.executable) job.graph = tape.graph();
  return job;
}

void keep_results(const Job& job, const std::vector<StoragePtr>& results) {
  const bool lasting = std::ranges::all_of(job.inputs, &Storage::owned);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Tensor& x = job.outputs[i];
    if (!data_of(x) && !node_of(x).part.data && (lasting || node_of(x).role == Role::snapshot))
      set_data(x, results[i]);
  }
}

}  // namespace

std::vector<StoragePtr> compute(const std::vector<Tensor>& xs, const ProgramOptions& options) {
  std::unique_lock lock(data_mutex());
  if (const Part part = xs.size() == 1 ? node_of(xs[0]).part : Part(); part.data) {
    lock.unlock();
    return {gather_parts(part, type_of(xs[0]))};
  }
  std::vector<StoragePtr> data;
  std::vector<Tensor> missing;
  data.reserve(xs.size());
  for (const Tensor& x : xs) {
    if (!data.emplace_back(data_of(x))) missing.push_back(x);
  }
  if (missing.empty()) return data;
  Job job = prepare(std::move(missing), options);

  lock.unlock();
  for (const auto& [input, held] : job.parts)
    job.inputs[input] = gather_parts(held.first, held.second);
  if (!job.executable) job.executable = std::make_shared<Executable>(std::move(job.graph), options);
  const std::vector<StoragePtr> results = job.executable->allocate_outputs();
  job.executable->run(job.inputs, results, Storage(job.executable->workspace_bytes()));
  lock.lock();

  programs().add(job.key, job.executable);
  keep_results(job, results);
  auto result = results.begin();
  for (StoragePtr& entry : data) {
    if (!entry) entry = *result++;
  }
  return data;
}

StoragePtr copy_of(const Storage& data) {
  auto copy = std::make_shared<Storage>(data.size());
  std::copy_n(data.data(), data.size(), copy->data());
  return copy;
}

}  // namespace gradatim::detail
