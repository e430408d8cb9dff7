#include "distributed/mpi_communicator.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <map>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "distributed/host_share.h"
#include "distributed/mpi_library.h"
#include "distributed/watchdog.h"

namespace gradatim::distributed {
namespace {

using namespace std::chrono_literals;

// After this long a waiting rank sleeps between looks, and leaves its core to those it waits for.
constexpr auto kEagerWait = 20ms;
constexpr auto kNap = 100us;
// Until there is a communicator, nobody can have set its timeout.
constexpr double kSecondsToConnect = 600;

bool asks(int (*question)(int*)) {
  int answer = 0;
  question(&answer);
  return answer != 0;
}

int asks(int (*question)(MPI_Comm, int*), MPI_Comm comm) {
  int answer = 0;
  question(comm, &answer);
  return answer;
}

class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(const MpiLibrary& mpi, MPI_Comm given)
      : Communicator(asks(mpi.comm_rank, given), asks(mpi.comm_size, given)), mpi_(mpi) {
    // With a copy of our own, no message of the host program can be taken for one of ours.
    mpi_.comm_dup(given, &comm_);
    mpi_.comm_set_errhandler(comm_, mpi_.errors_are_fatal);
  }

  MpiCommunicator(const MpiCommunicator&) = delete;
  MpiCommunicator& operator=(const MpiCommunicator&) = delete;
  ~MpiCommunicator() override {
    if (!asks(mpi_.finalized)) mpi_.comm_free(&comm_);
  }

  void start(const Exchange& exchange) override {
    const auto& [sent, received, elements, element_bytes, scatters] = exchange;
    if (asks(mpi_.finalized))
      fail("MPI has been finalized; use sharded steps and state before that");
    if (elements > INT_MAX) {
      fail("a rank's part of a tensor has {} elements, and MPI sends at most {}; use more ranks",
           elements, INT_MAX);
    }
    MPI_Datatype type = element_bytes == 8   ? mpi_.uint64
                        : element_bytes == 4 ? mpi_.uint32
                        : element_bytes == 2 ? mpi_.uint16
                                             : mpi_.uint8;
    const auto count = static_cast<int>(elements);
    (scatters ? mpi_.ialltoall : mpi_.iallgather)(sent, count, type, received, count, type, comm_,
                                                  &pending_[received]);
  }

  void wait(const std::byte* received) override {
    const auto entry = pending_.find(received);
    if (entry == pending_.end()) return;
    const auto start = std::chrono::steady_clock::now();
    while (!has_ended(entry->second)) {
      const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
      if (waited.count() > timeout) give_up();
      waited < kEagerWait ? std::this_thread::yield() : std::this_thread::sleep_for(kNap);
    }
    pending_.erase(entry);
  }

  void progress() override {
    for (auto entry = pending_.begin(); entry != pending_.end();)
      entry = has_ended(entry->second) ? pending_.erase(entry) : std::next(entry);
  }

 private:
  bool has_ended(MPI_Request& request) const {
    int done = 0;
    mpi_.test(&request, &done, MPI_STATUS_IGNORE);
    return done != 0;
  }

  void give_up() const {
    report_stall(fmt::format("rank {}", rank()), timeout, doing());
    mpi_.abort(comm_, 1);
  }

  const MpiLibrary& mpi_;
  MPI_Comm comm_{};
  // By the memory that they write.
  std::map<const std::byte*, MPI_Request> pending_;
};

CommunicatorPtr connect(MPI_Comm given) {
  const Watchdog watchdog(kSecondsToConnect, "connecting");
  auto communicator = std::make_shared<MpiCommunicator>(MpiLibrary::get(), given);
  share_host(*communicator);
  return communicator;
}

// Never destroyed, since it is used at exit.
CommunicatorPtr& world() {
  static auto* const communicator = new CommunicatorPtr();
  return *communicator;
}

void finalize() {
  const MpiLibrary& mpi = MpiLibrary::get();
  if (asks(mpi.finalized)) return;
  world()->leave();
  const Watchdog watchdog(world()->timeout, "finalizing MPI");
  mpi.finalize();
}

void start(const MpiLibrary& mpi) {
  const Watchdog watchdog(kSecondsToConnect, "starting MPI");
  int granted = 0;
  mpi.init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &granted);
}

void check_running(const MpiLibrary& mpi) {
  if (!asks(mpi.initialized) || asks(mpi.finalized))
    fail("MPI is not running; make the Ranks between MPI_Init and MPI_Finalize");
}

}  // namespace

CommunicatorPtr mpi_world() {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const MpiLibrary& mpi = MpiLibrary::get();
  if (!asks(mpi.initialized)) {
    start(mpi);
    world() = connect(mpi.world);
    if (std::atexit(finalize) != 0) fail("cannot arrange for MPI to be finalized at exit");
  }
  check_running(mpi);
  if (!world()) world() = connect(mpi.world);
  return world();
}

CommunicatorPtr mpi_communicator(int handle) {
  const MpiLibrary& mpi = MpiLibrary::get();
  check_running(mpi);
  MPI_Comm given = mpi.comm_f2c(handle);
  if (given == nullptr || given == mpi.null)
    fail("{} is the handle of no communicator; pass what MPI_Comm_c2f returns", handle);
  return connect(given);
}

}  // namespace gradatim::distributed
