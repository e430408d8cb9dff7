#include "runtime/exchange_tasks.h"

#include "runtime/team.h"

namespace gradatim::runtime {
namespace {

class CollectiveTask : public Task {
 public:
  int parts() const final { return 1; }
  bool is_collective() const final { return true; }
};

class ExchangeTask final : public CollectiveTask {
 public:
  ExchangeTask(Address sent, Address received, const Exchange& layout)
      : sent_(sent), received_(received), layout_(layout) {}

  void run(const Frame& frame, int /*part*/) const override {
    Exchange exchange = layout_;
    exchange.sent = frame.at(sent_);
    exchange.received = frame.at(received_);
    frame.communicator->start(exchange);
  }

 private:
  Address sent_;
  Address received_;
  Exchange layout_;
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

class VerdictTask final : public CollectiveTask {
 public:
  void run(const Frame& frame, int /*part*/) const override {
    std::optional<std::string> error;
    try {
      if (frame.failure->has_happened) std::rethrow_exception(frame.failure->exception);
    } catch (const std::exception& failure) {
      error = failure.what();
    }
    frame.communicator->meet({"running a step"}, error);
  }
};

}  // namespace

std::unique_ptr<Task> make_exchange_task(Address sent, Address received, const Exchange& layout) {
  return std::make_unique<ExchangeTask>(sent, received, layout);
}

std::unique_ptr<Task> make_wait_task(Address received) {
  return std::make_unique<WaitTask>(received);
}

std::unique_ptr<Task> make_verdict_task() { return std::make_unique<VerdictTask>(); }

}  // namespace gradatim::runtime
