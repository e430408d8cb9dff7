// The work that a program puts on a stream.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "backends/cuda/runtime/context.h"
#include "lowering/address.h"

namespace gradatim::cuda {

using lowering::Address;

class Peers;

// Where things lie during one run, or one round of a scan.
struct Frame {
  CUstream stream;
  std::span<const CUdeviceptr> buffers;
  std::span<const CUfunction> functions;
  // That of the Status, which the prints follow.
  CUdeviceptr status;
  // Null for one rank.
  Peers* peers = nullptr;
  // Set only if the program is too long to be one graph, so that its parts may be graphs.
  Context* replays_on = nullptr;

  // With no buffer, the offset itself.
  CUdeviceptr at(const Address& address) const {
    return (address.buffer == Address::kNoBuffer ? 0 : buffers[address.buffer]) + address.offset;
  }
};

// Making one touches no GPU. It may neither allocate nor wait, since its stream may be capturing.
class Launch {
 public:
  Launch() = default;
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  virtual ~Launch() = default;

  virtual void enqueue(const Frame& frame) const = 0;
  // How many nodes it adds to a graph, roughly.
  virtual std::int64_t nodes() const { return 1; }
};

using Launches = std::vector<std::unique_ptr<Launch>>;

struct Grid {
  std::int64_t blocks;
  int threads;
  // Along the grid's second axis.
  int batch = 1;
};

// Runs one of the frame's functions. Its first parameter is the status, and each has 8 bytes.
std::unique_ptr<Launch> make_kernel_launch(int function, const Grid& grid,
                                           std::vector<Address> arguments, std::string name);

// Copies `bytes` to the place that lies `offset` bytes after the status.
std::unique_ptr<Launch> make_print_launch(Address value, std::int64_t bytes, std::int64_t offset);

// Where a buffer of a body lies, given the frame around it and the round.
using Locate = std::function<CUdeviceptr(const Frame& outer, std::int64_t round)>;

// Queues the body once for each round.
std::unique_ptr<Launch> make_repeat_launch(Launches body, std::vector<Locate> buffers,
                                           std::int64_t rounds, bool reverse);

std::int64_t count_nodes(const Launches& launches);

}  // namespace gradatim::cuda
