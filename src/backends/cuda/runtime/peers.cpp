#include "backends/cuda/runtime/peers.h"

#include <fmt/format.h>

#include <algorithm>

#include "backends/cuda/runtime/memory.h"
#include "backends/cuda/runtime/nccl.h"
#include "base/error.h"
#include "distributed/watchdog.h"

namespace gradatim::cuda {
namespace {

constexpr std::string_view kExchanging = "exchanging with the other ranks";

}  // namespace

void require_nccl() { nccl(); }

Peers& Peers::of(distributed::Communicator& ranks, Context& context) {
  std::shared_ptr<void>& peers = ranks.device_links[context.device().index()];
  if (!peers) peers = std::make_shared<Peers>(ranks, context);
  return *static_cast<Peers*>(peers.get());
}

Peers::Peers(distributed::Communicator& ranks, Context& context)
    : ranks_(ranks), context_(context) {
  const std::string doing = "connecting the GPUs";
  // Each rank computes some values for itself, and other cards would round them otherwise.
  ranks.rendezvous({"comparing their GPUs", hash_bytes(context.name()),
                    "their cards are of different models. Choose equal ones with "
                    "CUDA_VISIBLE_DEVICES"});
  ncclUniqueId id{};
  ranks.together(doing, [&] {
    if (ranks.rank() == 0) succeed(nccl().ncclGetUniqueId(&id), doing);
  });
  id = ranks.gather(id).front();
  or_end_job(doing, [&] {
    const distributed::Watchdog watchdog(ranks.timeout, doing);
    succeed(nccl().ncclCommInitRank(&communicator_, ranks.size(), id, ranks.rank()), doing);
    succeed(driver().cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), doing);
    own_status_.emplace(sizeof(Status), &memory_of(context.device()));
  });
}

// Every run has been waited for, so nothing is in flight.
Peers::~Peers() {
  const Context::Current current(context_);
  const distributed::Watchdog watchdog(ranks_.timeout, "disconnecting the GPUs");
  nccl().ncclCommDestroy(communicator_);
  for (CUevent event : spare_events_) driver().cuEventDestroy(event);
  driver().cuStreamDestroy(stream_);
}

void Peers::or_end_job(const std::string& doing, const std::function<void()>& work) const {
  try {
    work();
  } catch (const std::exception& error) {
    distributed::end_job(
        fmt::format("rank {} failed while {}: {}", ranks_.rank(), doing, error.what()));
  }
}

// NCCL's kernels go on waiting after an error of the network, which only this call shows.
std::optional<std::string> Peers::asynchronous_error() const {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t asked = nccl().ncclCommGetAsyncError(communicator_, &state);
  if (asked != ncclSuccess) state = asked;
  if (state == ncclSuccess || state == ncclInProgress) return std::nullopt;
  return fmt::format("on rank {}, {}", ranks_.rank(), describe(state, kExchanging));
}

void Peers::run(const Context::Queue& queue, const std::function<void()>& launch) {
  const std::string doing = "running a step on the GPUs";
  const distributed::Watchdog watchdog(ranks_.timeout, doing, [&] { return asynchronous_error(); });
  ++runs_;
  or_end_job(doing, [&] {
    launch();
    queue.wait();
    // An exchange that has failed may also end, with wrong contents.
    if (const std::optional<std::string> error = asynchronous_error()) distributed::end_job(*error);
  });
}

bool Peers::agree_on(std::int64_t value) const {
  return std::ranges::count(ranks_.gather(value), value) == ranks_.size();
}

// ncclAlltoAll would need version 2.28, and does just this.
void Peers::all_to_all(const std::byte* sent, std::byte* received, std::size_t bytes) const {
  const Nccl& library = nccl();
  succeed(library.ncclGroupStart(), kExchanging);
  for (int peer = 0; peer < ranks_.size(); ++peer) {
    const std::size_t row = peer * bytes;
    succeed(library.ncclSend(sent + row, bytes, ncclUint8, peer, communicator_, stream_),
            kExchanging);
    succeed(library.ncclRecv(received + row, bytes, ncclUint8, peer, communicator_, stream_),
            kExchanging);
  }
  succeed(library.ncclGroupEnd(), kExchanging);
}

void Peers::start(const distributed::Exchange& exchange, CUstream stream) {
  const auto& [sent, received, elements, element_bytes, scatters] = exchange;
  const std::size_t bytes = elements * element_bytes;
  Context::Queue(context_).order(stream, stream_);
  if (scatters) {
    all_to_all(sent, received, bytes);
  } else {
    succeed(nccl().ncclAllGather(sent, received, bytes, ncclUint8, communicator_, stream_),
            kExchanging);
  }
  CUevent& ended = in_flight_[received];
  if (spare_events_.empty()) {
    succeed(driver().cuEventCreate(&ended, CU_EVENT_DISABLE_TIMING), "making an event");
  } else {
    ended = spare_events_.back();
    spare_events_.pop_back();
  }
  succeed(driver().cuEventRecord(ended, stream_), kExchanging);
}

void Peers::wait(const std::byte* received, CUstream stream) {
  CUevent ended = spare_events_.emplace_back(in_flight_.at(received));
  in_flight_.erase(received);
  succeed(driver().cuStreamWaitEvent(stream, ended, 0), kExchanging);
}

void Peers::all_reduce_failure(CUdeviceptr status, CUstream stream) {
  succeed(
      driver().cuMemcpyDtoDAsync(to_number(own_status_->address()), status, sizeof(Status), stream),
      kExchanging);
  const Context::Queue queue(context_);
  queue.order(stream, stream_);
  std::byte* failure = to_pointer(status + offsetof(Status, failure));
  succeed(nccl().ncclAllReduce(failure, failure, 1, ncclInt64, ncclMax, communicator_, stream_),
          kExchanging);
  queue.order(stream_, stream);
}

Status Peers::own_status() const {
  Status status{};
  own_status_->read(0, std::as_writable_bytes(std::span(&status, 1)));
  return status;
}

std::int64_t Peers::earliest_failure() const {
  std::vector<std::int64_t> failures = ranks_.gather(own_status().failure);
  std::erase(failures, 0);
  if (failures.empty()) fail("internal error: a step failed after its error all-reduce");
  return std::ranges::min(failures);
}

void Peers::throw_failure(std::int64_t failure,
                          const std::function<Error(std::int64_t index)>& error) const {
  const Status own = own_status();
  ranks_.rendezvous({"running a step"},
                    own.failure == failure ? std::optional(error(own.index)) : std::nullopt);
  fail("internal error: a step failed on no rank");
}

}  // namespace gradatim::cuda
