#pragma once

#include <gradatim/compile.h>

#include "distributed/communicator.h"
#include "trainer/config/settings.h"

namespace gradatim::trainer {

// The processes that train together, of which there is usually one.
class Job {
 public:
  Job() = default;
  // The ranks that mpirun started, if the settings shard the model, and not through XLA.
  static Job start(const Settings& settings);
  // The cluster that the settings describe. It can plan a step, but not run one.
  static Job predicted(const Settings& settings);

  int size() const { return ranks_ ? ranks_->size() : 1; }
  // The first rank alone prints, and writes what is not sharded.
  bool is_first() const { return !ranks_ || ranks_->rank() == 0; }
  // For a step on these processes.
  CompileOptions options() const;
  // This rank's, of the host's devices from `first` on. Throws if there are too few.
  Device own_device(Device first) const;
  // Under zero3, keeps only this rank's part.
  void spread(State& state) const;

  // The rest are collective: all ranks must call them. If `work` fails on any rank, `together`
  // throws on all.
  void together(const std::string& doing, const std::function<void()>& work) const;
  // Throws on all ranks, with the remedy, unless their values are equal.
  void agree(const std::string& doing, Hash value, std::string_view remedy) const;
  std::int64_t greatest(std::int64_t value) const;
  std::int64_t least(std::int64_t value) const { return -greatest(-value); }
  // The smallest share of its host's memory that any rank has.
  std::int64_t memory() const;

 private:
  Job(Ranks ranks, Sharding sharding) : ranks_(std::move(ranks)), sharding_(sharding) {}

  std::optional<Ranks> ranks_;
  Sharding sharding_ = Sharding::none;
  // Null for one process, and for a prediction.
  distributed::CommunicatorPtr others_;
};

}  // namespace gradatim::trainer
