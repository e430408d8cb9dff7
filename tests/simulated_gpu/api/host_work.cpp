#include "host_work.h"

#include <cstdlib>

#include "driver/call.h"
#include "driver/scheduling.h"

using namespace gradatim::simulated_gpu;

namespace {

struct HostWorkRun {
  int card;
  std::optional<Fault> fault;
};

// Set while host work runs. Its thread then holds the driver's lock.
HostWorkRun* running_host_work = nullptr;

HostWorkRun& current_host_work() {
  if (running_host_work == nullptr) {
    report("a stand-in library", "it uses device memory outside its queued work");
    std::abort();
  }
  return *running_host_work;
}

void keep_first_fault(Fault fault) {
  if (!current_host_work().fault) current_host_work().fault = std::move(fault);
}

void run_host_work(int card, bool (*run)(void*), void* closure) {
  HostWorkRun work{card};
  running_host_work = &work;
  const bool succeeded = run(closure);
  running_host_work = nullptr;
  if (work.fault) throw *std::move(work.fault);
  if (!succeeded) throw Fault{CUDA_ERROR_LAUNCH_FAILED, "it failed"};
}

Allocation* operand_allocation(const char* operand, Address address, std::size_t bytes,
                               std::size_t alignment) {
  const Access access{address, bytes, alignment, current_host_work().card};
  Allocation* allocation = state().memory.target(access);
  if (allocation == nullptr) keep_first_fault(state().memory.diagnose(access, operand));
  return allocation;
}

}  // namespace

CUresult gradatim_simulated_enqueue(CUstream stream, const char* name, bool (*run)(void*),
                                    void (*destroy)(void*), void* closure) {
  const std::shared_ptr<void> owner(closure, destroy);
  return call_in_context(name, [&](Context& context) {
    enqueue(find_stream(context, stream), name,
            [card = context.card, run, owner] { run_host_work(card, run, owner.get()); });
  });
}

void* gradatim_simulated_resolve(const char* operand, CUdeviceptr address, std::size_t bytes,
                                 std::size_t alignment) {
  Allocation* found = operand_allocation(operand, address, bytes, alignment);
  return found == nullptr ? nullptr : found->buffer.use(address - found->address, bytes);
}

bool gradatim_simulated_poison(const char* operand, CUdeviceptr address, std::size_t bytes,
                               std::size_t alignment) {
  Allocation* found = operand_allocation(operand, address, bytes, alignment);
  if (found != nullptr) found->buffer.poison(address - found->address, bytes);
  return found != nullptr;
}

void gradatim_simulated_fault(const char* message) {
  keep_first_fault({CUDA_ERROR_LAUNCH_FAILED, message});
}

void gradatim_simulated_unlocked(void (*wait)(void*), void* closure) {
  HostWorkRun* work = &current_host_work();
  running_host_work = nullptr;
  state().mutex.unlock();
  wait(closure);
  state().mutex.lock();
  running_host_work = work;
}

CUresult gradatim_simulated_hurry(CUstream stream) {
  return call_in_context(__func__,
                         [&](Context& context) { queue_of(find_stream(context, stream)).hurry(); });
}
