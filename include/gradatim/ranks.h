// One step on several processes, over MPI.
//
//   const Ranks ranks = Ranks::world();
//   auto step = compile(train, {.sharding = Sharding::zero3});
//   Tensor loss = step(ranks.concat(my_x), ranks.concat(my_y));  // the loss of the whole batch
#pragma once

#include <gradatim/state.h>

namespace gradatim {

namespace distributed {
class Communicator;
}

enum class Sharding : std::uint8_t {
  none,
  // Each rank computes on its rows of the batch, and holds all the state.
  data,
  // Each rank also holds only its part of every floating-point state that has an axis. From then
  // on, reading such a state gathers it: all ranks must do so together.
  zero3,
};

// The processes that run a step together. Each makes the same calls in the same order, and all get
// an Error if they do not.
class Ranks {
 public:
  // All that mpirun started. This loads Open MPI, and starts it unless the program has. Only an MPI
  // that it started does it finalize, at exit.
  static Ranks world();
  // Those of the program's own communicator: `Ranks::from_mpi(MPI_Comm_c2f(comm))`.
  static Ranks from_mpi(int handle);
  // For `prepare`, reports and `tradeoffs`, with no cluster and no MPI. Each rank can send
  // `bandwidth` bytes a second, and a message takes `latency` seconds.
  static Ranks simulated(int size, double bandwidth, double latency);

  int rank() const;
  int size() const;

  // A rank that has waited this long for the others ends the whole job. At first it is 600.
  void set_timeout(double seconds) const;

  // Every rank's `rows`, one after another along the first axis, which is then a step's batch.
  // Nothing is sent: each rank keeps its own.
  Tensor concat(const Input& rows) const;

  // Keeps only this rank's part of a state, as the first zero3 step would. Do so after each weight
  // that you load, and no rank ever holds the whole model.
  void spread(State& state) const;

 private:
  friend detail::Access;
  explicit Ranks(std::shared_ptr<distributed::Communicator> communicator)
      : communicator_(std::move(communicator)) {}

  std::shared_ptr<distributed::Communicator> communicator_;
};

}  // namespace gradatim
