// The GPUs of the other ranks, reached through NCCL on a stream of its own, so that exchanges
// overlap with compute. NCCL only moves tensors: generated kernels add them up, in rank order.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "backends/cuda/runtime/context.h"
#include "backends/cuda/runtime/workspace.h"
#include "base/storage.h"
#include "distributed/communicator.h"

struct ncclComm;

namespace gradatim::cuda {

// Throws, with the remedy, if NCCL cannot be loaded.
void require_nccl();

// Every member is collective but `wait`, and needs the context's queue.
class Peers {
 public:
  // Connects on first use. It lasts as long as `ranks`, which must outlive its CUDA graphs.
  static Peers& of(distributed::Communicator& ranks, Context& context);

  Peers(distributed::Communicator& ranks, Context& context);
  Peers(const Peers&) = delete;
  Peers& operator=(const Peers&) = delete;
  ~Peers();

  // Calls `launch`, and waits for the GPU. A rank that fails or waits too long here ends the job,
  // since the others' GPUs would wait for it for ever.
  void run(const Context::Queue& queue, const std::function<void()>& launch);
  // The number from 1 of the latest run, which is the same on all ranks.
  std::int64_t runs() const { return runs_; }
  bool agree_on(std::int64_t value) const;

  // These queue work that follows what is on `stream`. It may be capturing, if it is on all ranks.

  // Later work on `stream` does not wait for it. The addresses are the GPU's.
  void start(const distributed::Exchange& exchange, CUstream stream);
  void wait(const std::byte* received, CUstream stream);
  // Afterwards, if any rank's Status has a failure, every rank's has one.
  void all_reduce_failure(CUdeviceptr status, CUstream stream);

  // The rest are for after a run in which that found a failure.

  // The earliest on any rank, which may have caused the others.
  std::int64_t earliest_failure() const;
  // Throws the same error on all ranks. One on which `failure` happened describes it.
  [[noreturn]] void throw_failure(std::int64_t failure,
                                  const std::function<Error(std::int64_t index)>& error) const;

 private:
  void or_end_job(const std::string& doing, const std::function<void()>& work) const;
  std::optional<std::string> asynchronous_error() const;
  void all_to_all(const std::byte* sent, std::byte* received, std::size_t bytes) const;
  Status own_status() const;

  distributed::Communicator& ranks_;
  Context& context_;
  CUstream stream_ = nullptr;
  ncclComm* communicator_ = nullptr;
  // This rank's, from before the all-reduce.
  std::optional<Storage> own_status_;
  std::int64_t runs_ = 0;
  // The ends of the exchanges in flight, by the memory that they write.
  std::map<const std::byte*, CUevent> in_flight_;
  std::vector<CUevent> spare_events_;
};

}  // namespace gradatim::cuda
