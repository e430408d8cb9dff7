// The ranks of a job, and the two ways in which they move bytes. All arithmetic is left to
// generated kernels, so sums have one order on every rank and every network.
#pragma once

#include <gradatim/base.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>

#include "base/hash.h"

namespace gradatim::distributed {

// Afterwards row i of `received` holds what rank i sent to this one.
struct Exchange {
  // One row for all ranks, or with `scatters` a row for each.
  const std::byte* sent = nullptr;
  std::byte* received = nullptr;
  // Of one row.
  std::int64_t elements = 0;
  int element_bytes = 1;
  bool scatters = false;
};

// For predictions: what one rank can send, in bytes a second, and the seconds that a message takes.
struct Link {
  double bandwidth = 1.25e9;
  double latency = 50e-6;
};

// An error that every rank throws at the same point.
class SharedError : public Error {
 public:
  using Error::Error;
};

// With its code, if it has one.
Error as_error(const std::exception& thrown);

// Every rank starts the same exchanges in the same order, from one thread at a time.
class Communicator {
 public:
  Communicator(int rank, int size) : rank_(rank), size_(size) {}
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  virtual ~Communicator() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  virtual void start(const Exchange& exchange) = 0;
  // Returns when the exchange into this memory has ended.
  virtual void wait(const std::byte* received) = 0;
  // Lets the exchanges that have started move on.
  virtual void progress() {}

  // Every rank's value, in order.
  template <class T>
    requires std::is_trivially_copyable_v<T>
  std::vector<T> gather(const T& value) {
    std::vector<T> all(size_);
    gather(std::as_bytes(std::span(&value, 1)), reinterpret_cast<std::byte*>(all.data()));
    return all;
  }
  void gather(std::span<const std::byte> row, std::byte* received);

  // What a rank is about to do. Ranks that agree on the `hash` will make the same exchanges.
  struct Intent {
    std::string doing;
    Hash hash;
    // For ranks that are doing the same with different hashes.
    std::string_view remedy;
  };

  // Comes before any other exchange, so that ranks that have drifted apart get a SharedError in
  // place of one another's bytes. So does every rank if one has an `error`.
  void rendezvous(const Intent& intent, const std::optional<Error>& error = std::nullopt);
  // Does `work`, and then shares its error, if any, in a rendezvous.
  void together(const std::string& doing, const std::function<void()>& work);
  // Tells any rank that goes on that this one will not.
  void leave();

  // In seconds: a rank that waits for longer ends the job.
  double timeout = 600;
  Link link;
  // This rank's share of its host: threads, and how many ranks divide the memory.
  int threads = 1;
  int ranks_on_host = 1;
  // Its number among the ranks of its host that see the same GPUs, and how many those are.
  int local_rank = 0;
  int local_ranks = 1;
  // What a back end keeps to reach the other ranks' devices, by the index of this rank's.
  std::map<int, std::shared_ptr<void>> device_links;

 protected:
  // What the latest rendezvous was for.
  const std::string& doing() const { return doing_; }

 private:
  int rank_;
  int size_;
  std::string doing_ = "starting";
  std::optional<int> departed_;
};

using CommunicatorPtr = std::shared_ptr<Communicator>;

}  // namespace gradatim::distributed
