#include "backends/cpu/runtime/observe_tasks.h"

#include <functional>
#include <iostream>

#include "base/preview.h"

namespace gradatim::cpu {
namespace {

class ObserveTask final : public Task {
 public:
  ObserveTask(Address address, std::function<void(const std::byte*)> observe)
      : address_(address), observe_(std::move(observe)) {}

  int parts() const override { return 1; }
  void run(const Frame& frame, int /*part*/) const override { observe_(frame.at(address_)); }

 private:
  Address address_;
  std::function<void(const std::byte*)> observe_;
};

}  // namespace

std::unique_ptr<Task> make_check_task(Address condition, Error error) {
  return std::make_unique<ObserveTask>(condition, [error = std::move(error)](const std::byte* x) {
    if (*x == std::byte{0}) throw Error(error);
  });
}

std::unique_ptr<Task> make_print_task(Address tensor, DType dtype, Shape shape, std::string label) {
  return std::make_unique<ObserveTask>(
      tensor, [dtype, shape = std::move(shape), label = std::move(label)](const std::byte* x) {
        std::cerr << label + preview(dtype, shape, x) + '\n';
      });
}

}  // namespace gradatim::cpu
