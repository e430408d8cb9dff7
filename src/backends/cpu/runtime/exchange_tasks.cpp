#include "backends/cpu/runtime/exchange_tasks.h"

#include <algorithm>

#include "backends/cpu/runtime/failure.h"

namespace gradatim::cpu {
namespace {

class CollectiveTask : public Task {
 public:
  int parts() const final { return 1; }
  bool is_collective() const final { return true; }
};

class ExchangeTask final : public CollectiveTask {
 public:
  ExchangeTask(Address sent, Address received, const distributed::Exchange& layout)
      : sent_(sent), received_(received), layout_(layout) {}

  void run(const Frame& frame, int /*part*/) const override {
    distributed::Exchange exchange = layout_;
    exchange.sent = frame.at(sent_);
    exchange.received = frame.at(received_);
    frame.communicator->start(exchange);
    if (frame.failure->has_happened()) ++frame.failure->later_exchanges;
  }

 private:
  Address sent_;
  Address received_;
  distributed::Exchange layout_;
};

class WaitTask final : public CollectiveTask {
 public:
  explicit WaitTask(Address received) : received_(received) {}

  void run(const Frame& frame, int /*part*/) const override {
    frame.communicator->wait(frame.at(received_));
  }

 private:
  Address received_;
};

class ErrorAllReduceTask final : public CollectiveTask {
 public:
  void run(const Frame& frame, int /*part*/) const override {
    const Failure& failure = *frame.failure;
    const std::int64_t age = failure.has_happened() ? failure.later_exchanges : -1;
    const std::int64_t oldest = std::ranges::max(frame.communicator->gather(age));
    if (oldest < 0) return;
    // The earliest failure may have caused the others, so only that is reported.
    std::optional<Error> error;
    try {
      if (age == oldest) std::rethrow_exception(failure.exception());
    } catch (const std::exception& earliest) {
      error = distributed::as_error(earliest);
    }
    frame.communicator->rendezvous({"running a step"}, error);
  }
};

}  // namespace

std::unique_ptr<Task> make_exchange_task(Address sent, Address received,
                                         const distributed::Exchange& layout) {
  return std::make_unique<ExchangeTask>(sent, received, layout);
}

std::unique_ptr<Task> make_wait_task(Address received) {
  return std::make_unique<WaitTask>(received);
}

std::unique_ptr<Task> make_error_all_reduce_task() {
  return std::make_unique<ErrorAllReduceTask>();
}

}  // namespace gradatim::cpu
