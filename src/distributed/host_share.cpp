#include "distributed/host_share.h"

#include <algorithm>

#include "base/threads.h"

namespace gradatim::distributed {

int threads_for(std::span<const Seat> seats, int rank, std::optional<int> quota) {
  const Seat& own = seats[rank];
  const auto competes = [&](const Seat& other) {
    return other.host == own.host && (other.processors & own.processors).any();
  };
  auto threads =
      static_cast<std::int64_t>(own.processors.count()) / std::ranges::count_if(seats, competes);
  if (quota)
    threads =
        std::min<std::int64_t>(threads, *quota / std::ranges::count(seats, own.host, &Seat::host));
  return std::max(1, static_cast<int>(threads));
}

void share_host(Communicator& communicator) {
  const Seat own{hash_bytes(os::host_name()), os::allowed_processors()};
  const std::vector<Seat> seats = communicator.gather(own);
  communicator.ranks_on_host = static_cast<int>(std::ranges::count(seats, own.host, &Seat::host));
  int threads = default_threads();
  if (!os::environment("OMP_NUM_THREADS"))
    threads = std::min(threads, threads_for(seats, communicator.rank(), os::processor_quota()));
  // The count decides plans and rounding, in which ranks must agree.
  communicator.threads = std::ranges::min(communicator.gather(threads));
}

}  // namespace gradatim::distributed
