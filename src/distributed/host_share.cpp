#include "distributed/host_share.h"

#include <algorithm>

#include "base/threads.h"

namespace gradatim::distributed {
namespace {

// The ranks that may run on any of this one's processors, itself included.
std::int64_t count_sharers(std::span<const Seat> seats, const Seat& own) {
  return std::ranges::count_if(seats, [&](const Seat& other) {
    return other.host == own.host && (other.processors & own.processors).any();
  });
}

}  // namespace

int threads_for(std::span<const Seat> seats, int rank, std::optional<int> quota) {
  const Seat& own = seats[rank];
  auto threads = static_cast<std::int64_t>(own.processors.count()) / count_sharers(seats, own);
  if (quota)
    threads =
        std::min<std::int64_t>(threads, *quota / std::ranges::count(seats, own.host, &Seat::host));
  return std::max(1, static_cast<int>(threads));
}

void share_host(Communicator& communicator) {
  const Seat own{hash_bytes(os::host_name()), usable_processors(),
                 hash_bytes(os::environment("CUDA_VISIBLE_DEVICES").value_or(""))};
  const std::vector<Seat> seats = communicator.gather(own);
  communicator.ranks_on_host = static_cast<int>(std::ranges::count(seats, own.host, &Seat::host));
  const auto shares_gpus = [&](const Seat& other) {
    return other.host == own.host && other.visible_gpus == own.visible_gpus;
  };
  communicator.local_ranks = static_cast<int>(std::ranges::count_if(seats, shares_gpus));
  communicator.local_rank = static_cast<int>(
      std::ranges::count_if(std::span(seats).first(communicator.rank()), shares_gpus));
  if (count_sharers(seats, own) > 1) unbind_threads();
  int threads = default_threads();
  if (!os::environment("OMP_NUM_THREADS"))
    threads = std::min(threads, threads_for(seats, communicator.rank(), os::processor_quota()));
  // The count decides plans and rounding, in which ranks must agree.
  communicator.threads = std::ranges::min(communicator.gather(threads));
}

}  // namespace gradatim::distributed
