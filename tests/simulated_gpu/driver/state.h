// Everything that the driver keeps between calls.
#pragma once

#include <cuda.h>

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "counters.h"
#include "device/address_space.h"
#include "device/queue.h"
#include "driver/handles.h"
#include "kernel/abi.h"

namespace gradatim::simulated_gpu {

struct Capture;
struct Context;
struct Event;

// A kernel, a copy or anything else that a stream or a graph holds.
struct Work {
  // For the report of a fault.
  std::string name;
  std::function<void()> run;
  // In a graph, an event to record at each launch, in place of `run`.
  std::shared_ptr<Event> external_event;
};

using WorkQueue = Queue<std::shared_ptr<const Work>>;

struct Stream {
  Context* context;
  // Whether it takes turns with the legacy default stream.
  bool blocking;
  bool destroyed = false;
  std::shared_ptr<WorkQueue> pending = std::make_shared<WorkQueue>();
  // While it is part of a capture, its work goes to `captured`.
  std::shared_ptr<Capture> capture;
  std::shared_ptr<WorkQueue> captured;
};

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread;
  // The one that began it, then those that joined by waiting for an event.
  std::vector<Stream*> streams;
  bool invalidated = false;
};

struct Event {
  // What the latest cuEventRecord stands for.
  struct Record {
    WorkQueue::Position position;
    // Set when the stream gets there.
    std::shared_ptr<std::chrono::steady_clock::time_point> time;
    // Set if `position` is in a capture.
    std::shared_ptr<Capture> capture;
  };

  Context* context;
  bool timed;
  std::optional<Record> record;
};

// Its work is in an order that respects its dependencies.
struct Graph {
  Context* context;
  std::vector<std::shared_ptr<const Work>> nodes;
};

struct Pool {
  Context* context;
  std::uint64_t used = 0;
  // What it has taken from the card, which is at least `used`.
  std::uint64_t reserved = 0;
  std::uint64_t release_threshold = 0;
};

struct PinnedBuffer {
  int card;
  std::size_t size;
  std::unique_ptr<std::byte, void (*)(void*)> data;
};

struct Function {
  Context* context;
  std::shared_ptr<const KernelDescriptor> kernel;
};

struct Link {
  std::span<char> error_log;
  std::optional<std::string> ptx;
  std::string cubin;
};

// A card, and its primary context, which is the only one that it has.
struct Context {
  explicit Context(int card) : card(card) {}

  int card;
  // By cuMemAlloc and by pools.
  std::uint64_t reserved = 0;
  Stream legacy_stream{.context = this, .blocking = true};
  // A destroyed stream stays until its work has run.
  std::vector<std::shared_ptr<Stream>> streams;
  std::map<std::thread::id, std::shared_ptr<Stream>> per_thread_streams;
};

struct DriverState {
  // Held for the whole of a call, even while work runs, unless that waits for another card.
  std::mutex mutex;
  // Empty until cuInit succeeds.
  std::deque<Context> contexts;
  CUresult sticky_error = CUDA_SUCCESS;
  Counters counters;

  AddressSpace memory;
  // The allocations that the host has not asked to free, with their pools, if any.
  std::map<Address, std::shared_ptr<Pool>> allocations;
  std::map<std::uintptr_t, std::shared_ptr<PinnedBuffer>> pinned_buffers;
  std::vector<std::shared_ptr<Capture>> captures;

  Handles<CUstream, Stream> streams{"stream"};
  Handles<CUevent, Event> events{"event"};
  Handles<CUgraph, const Graph> graphs{"graph"};
  Handles<CUgraphExec, const Graph> executable_graphs{"executable graph"};
  Handles<CUmemoryPool, Pool> pools{"memory pool"};
  Handles<CUlinkState, Link> links{"link state"};
  // A module holds one function.
  Handles<CUmodule, CUfunction> modules{"module"};
  Handles<CUfunction, Function> functions{"function"};
};

inline DriverState& state() {
  // Never destroyed: a static object's destructor may still call the driver.
  static DriverState& instance = *new DriverState;
  return instance;
}

}  // namespace gradatim::simulated_gpu
