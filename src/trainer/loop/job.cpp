#include "trainer/loop/job.h"

#include <algorithm>

#include "base/error.h"
#include "base/os.h"
#include "compile/run/options.h"
#include "tensor/node.h"

namespace gradatim::trainer {
namespace {

bool uses_mpi(const Settings& settings) {
  const bool is_used = settings.model.sharding != Sharding::none && !settings.device.is_xla;
  if (!is_used && settings.cluster.ranks > 1)
    fail("cluster.ranks needs model.sharding=data or model.sharding=zero3, and device=cpu or cuda");
  return is_used;
}

}  // namespace

Job Job::start(const Settings& settings) {
  if (!uses_mpi(settings)) return {};
  const Ranks world = Ranks::world();
  if (world.size() == 1 && os::environment("PMI_SIZE").value_or("1") != "1")
    fail(
        "the launcher has started several ranks, but Open MPI sees one; use Open MPI's own mpirun");
  world.set_timeout(static_cast<double>(settings.cluster.timeout));
  Job job(world, settings.model.sharding);
  if (world.size() > 1) job.others_ = detail::Access::communicator(world);
  return job;
}

Job Job::predicted(const Settings& settings) {
  if (!uses_mpi(settings)) return {};
  const auto& [ranks, bandwidth, latency, timeout] = settings.cluster;
  return {
      Ranks::simulated(static_cast<int>(ranks.value_or(1)), bandwidth.bytes_per_second, latency),
      settings.model.sharding};
}

CompileOptions Job::options() const { return {.sharding = sharding_, .ranks = ranks_}; }

Device Job::own_device(Device first) const {
  return others_ ? detail::device_of_rank(first, *others_) : first;
}

void Job::spread(State& state) const {
  if (ranks_ && others_ && sharding_ == Sharding::zero3) ranks_->spread(state);
}

void Job::together(const std::string& doing, const std::function<void()>& work) const {
  others_ ? others_->together(doing, work) : work();
}

void Job::agree(const std::string& doing, Hash value, std::string_view remedy) const {
  if (others_) others_->rendezvous({doing, value, remedy});
}

std::int64_t Job::greatest(std::int64_t value) const {
  if (!others_) return value;
  others_->rendezvous({"comparing notes"});
  return std::ranges::max(others_->gather(value));
}

std::int64_t Job::memory() const {
  return least(os::memory_limit() / (others_ ? others_->ranks_on_host : 1));
}

}  // namespace gradatim::trainer
