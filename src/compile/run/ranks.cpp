#include <gradatim/ranks.h>

#include "base/error.h"
#include "base/threads.h"
#include "compile/run/shards.h"
#include "distributed/mpi_communicator.h"
#include "tensor/primitives.h"

namespace gradatim {

using namespace detail;

namespace {

constexpr int kMaxSimulatedRanks = 1 << 20;

class NoCluster final : public distributed::Communicator {
 public:
  explicit NoCluster(int size) : Communicator(0, size) {}

  void start(const distributed::Exchange& /*exchange*/) override {
    fail("simulated ranks can prepare a step, but not run it; use Ranks::world()");
  }
  void wait(const std::byte* /*received*/) override {}
};

void check_outside_steps() {
  if (Trace::current() != nullptr || context().region != nullptr)
    reject("this cannot be done inside a step; do it before the call");
}

}  // namespace

Ranks Ranks::world() { return Ranks(distributed::mpi_world()); }

Ranks Ranks::from_mpi(int handle) { return Ranks(distributed::mpi_communicator(handle)); }

Ranks Ranks::simulated(int size, double bandwidth, double latency) {
  const bool is_valid = size >= 1 && size <= kMaxSimulatedRanks && bandwidth > 0 && latency >= 0;
  if (!is_valid) {
    fail(
        "cannot simulate {} ranks with a bandwidth of {} and a latency of {}; give from 1 to {} "
        "ranks, a positive bandwidth, and a latency that is not negative",
        size, bandwidth, latency, kMaxSimulatedRanks);
  }
  const auto cluster = std::make_shared<NoCluster>(size);
  cluster->link = {bandwidth, latency};
  cluster->threads = default_threads();
  return Ranks(cluster);
}

int Ranks::rank() const { return communicator_->rank(); }
int Ranks::size() const { return communicator_->size(); }

void Ranks::set_timeout(double seconds) const {
  const bool is_valid = seconds > 0;
  if (!is_valid) fail("the timeout is {}, but must be a positive number of seconds", seconds);
  communicator_->timeout = seconds;
}

Tensor Ranks::concat(const Input& rows) const {
  const Call call("Ranks::concat", rows.site);
  check_outside_steps();
  if (rows.rank() == 0) reject("{} has no rows; give it a first axis", describe(rows));
  const Tensor own = evaluate(rows);
  const ir::Type type{rows.dtype(),
                      checked_shape(with_extent(rows.shape(), 0, rows.size(0) * size()))};
  if (size() == 1 || type.numel() == 0) return make_leaf(type, current_data(own));
  Tensor all = make_leaf(type);
  node_of(all).shard = {communicator_, on_host(current_data(own))};
  return all;
}

void Ranks::spread(State& state) const {
  const Call call("Ranks::spread", Site::current());
  check_outside_steps();
  if (size() > 1 && can_shard(type_of(state))) shard_of(state, communicator_);
}

}  // namespace gradatim
