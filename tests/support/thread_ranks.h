// Ranks that are threads of this process, so that a test needs no launcher.
#pragma once

#include <gradatim/compile.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <thread>

#include "distributed/communicator.h"
#include "tensor/node.h"

namespace gradatim {

// It uses all the freedom that MPI has: what is received is rubbish until the wait, and neither
// buffer may be touched before then.
class ThreadCommunicator final : public distributed::Communicator {
 public:
  using Bytes = std::vector<std::byte>;

  struct Network {
    std::mutex mutex;
    std::condition_variable changed;
    // By the number of the exchange, and then by the sender.
    std::map<std::int64_t, std::map<int, Bytes>> mail;
  };

  ThreadCommunicator(int rank, int size, Network& network)
      : Communicator(rank, size), network_(network) {}

  void start(const distributed::Exchange& exchange) override {
    const std::int64_t row = exchange.elements * exchange.element_bytes;
    Bytes sent(exchange.sent, exchange.sent + (row * (exchange.scatters ? size() : 1)));
    std::fill_n(exchange.received, row * size(), kRubbish);
    EXPECT_TRUE(pending_.try_emplace(exchange.received, started_, exchange).second);
    sent_bytes += row * (size() - 1);
    const std::scoped_lock lock(network_.mutex);
    network_.mail[started_++][rank()] = std::move(sent);
    network_.changed.notify_all();
  }

  void wait(const std::byte* received) override {
    const auto [number, exchange] = pending_.extract(received).mapped();
    const std::int64_t row = exchange.elements * exchange.element_bytes;
    std::unique_lock lock(network_.mutex);
    const std::map<int, Bytes>& all = network_.mail[number];
    const auto is_complete = [&] { return std::ssize(all) == size(); };
    if (!network_.changed.wait_for(lock, std::chrono::minutes(2), is_complete))
      die("a rank was left waiting");
    const Bytes& own = all.at(rank());
    EXPECT_TRUE(std::equal(own.begin(), own.end(), exchange.sent)) << "written before the wait";
    EXPECT_EQ(std::count(received, received + (row * size()), kRubbish), row * size());
    for (const auto& [sender, bytes] : all) {
      if (bytes.size() != own.size()) die("ranks made different exchanges");
      std::copy_n(bytes.begin() + (exchange.scatters ? rank() * row : 0), row,
                  exchange.received + (sender * row));
    }
  }

  std::int64_t sent_bytes = 0;

 private:
  // A NaN in every floating-point dtype.
  static constexpr std::byte kRubbish{0xff};

  [[noreturn]] void die(const char* fault) const {
    ADD_FAILURE() << fault << ", while " << doing();
    std::abort();
  }

  Network& network_;
  std::int64_t started_ = 0;
  std::map<const std::byte*, std::pair<std::int64_t, distributed::Exchange>> pending_;
};

// Calls `work` on each rank, and throws the first rank's exception if there are any.
inline void on_ranks(int size, const std::function<void(const Ranks&)>& work) {
  ThreadCommunicator::Network network;
  std::vector<std::exception_ptr> failures(size);
  std::deque<std::jthread> threads;
  for (int rank = 0; rank < size; ++rank) {
    threads.emplace_back([&, rank] {
      const auto communicator = std::make_shared<ThreadCommunicator>(rank, size, network);
      try {
        work(detail::Access::ranks<Ranks>(communicator));
      } catch (...) {
        failures[rank] = std::current_exception();
      }
      communicator->leave();
    });
  }
  threads.clear();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

// What this rank has sent to the others so far.
inline std::int64_t bytes_sent_by(const Ranks& ranks) {
  return dynamic_cast<ThreadCommunicator&>(*detail::Access::communicator(ranks)).sent_bytes;
}

}  // namespace gradatim
