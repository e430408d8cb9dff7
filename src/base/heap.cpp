#include "base/heap.h"

#include <dlfcn.h>
#include <pthread.h>

#include <cstddef>
#include <cstdint>

// A program that is built with AddressSanitizer has these, and keeps local variables off the stack.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void* __asan_get_current_fake_stack();
[[gnu::weak, gnu::visibility("default")]] void* __asan_addr_is_in_fake_stack(void* stack,
                                                                             void* address,
                                                                             void** begin,
                                                                             void** end);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace gradatim {
namespace {

// That of the thread that makes it.
class ThreadStack {
 public:
  ThreadStack() noexcept {
    if (__asan_get_current_fake_stack != nullptr) fake_stack_ = __asan_get_current_fake_stack();
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0) return;
    pthread_attr_getstack(&attributes, &begin_, &size_);
    pthread_attr_destroy(&attributes);
  }

  bool holds(const void* address) const {
    if (fake_stack_ != nullptr &&
        __asan_addr_is_in_fake_stack(fake_stack_, const_cast<void*>(address), nullptr, nullptr) !=
            nullptr)
      return true;
    return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(begin_) <
           size_;
  }

 private:
  void* begin_ = nullptr;
  std::size_t size_ = 0;
  void* fake_stack_ = nullptr;
};

const ThreadStack kMainStack;

}  // namespace

bool is_on_heap(const void* address) {
  thread_local const ThreadStack own_stack;
  Dl_info file{};
  return !own_stack.holds(address) && !kMainStack.holds(address) && dladdr(address, &file) == 0;
}

}  // namespace gradatim
