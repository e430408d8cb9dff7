#include "nccl/operation.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "host_work.h"

namespace gradatim::simulated_gpu {
namespace {

using Bytes = std::vector<std::byte>;

// What a rank tells a peer ahead of an operation's data. It has no padding.
struct Envelope {
  Operation::Kind kind;
  std::uint64_t is_captured;
  // Among the calls that involve these two, which tells one capture from another.
  std::uint64_t number;
  Operation::Buffer sent, received;
};

bool is_alike(const Operation::Buffer& a, const Operation::Buffer& b) {
  return a.bytes == b.bytes && a.type == b.type;
}

// Empty if the two fit together.
std::string_view mismatch(const Envelope& own, const Envelope& other) {
  if (own.is_captured != other.is_captured) return "only one of them has captured it";
  if (own.number != other.number) return "they run different calls, or different captures";
  if (own.kind != other.kind) return "they have called different functions";
  if (!is_alike(own.sent, other.received) || !is_alike(own.received, other.sent))
    return "their counts or data types differ";
  return {};
}

bool involves(const Operation& operation, int peer) {
  return operation.sent[peer].address != 0 || operation.received[peer].address != 0;
}

// As NCCL's kernels do when a peer is lost.
[[noreturn]] void hang() {
  for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
}

void plant_faults(Communicator& own) {
  const std::string number = std::to_string(++own.operations_run);
  const auto is_due = [&](const char* variable) {
    const char* value = std::getenv(variable);
    return own.rank == 1 && value != nullptr && value == number;
  };
  if (is_due("GRADATIM_SIMULATED_NCCL_STALLS_AT")) hang();
  demand(!is_due("GRADATIM_SIMULATED_NCCL_FAILS_AT"), ncclRemoteError, "the network has failed");
}

// Replaces what goes to the peer by what comes from it. The lower rank writes first.
void swap_with(const Communicator& own, int peer, const Envelope& envelope, Bytes& bytes) {
  const Socket& socket = own.peers[peer];
  socket.write_value(envelope);
  if (const auto fault = mismatch(envelope, socket.read_value<Envelope>()); !fault.empty())
    throw std::logic_error(fmt::format("ranks {} and {} disagree: {}", own.rank, peer, fault));
  Bytes incoming(envelope.received.bytes);
  if (own.rank < peer) socket.write(bytes);
  socket.read(incoming);
  if (own.rank > peer) socket.write(bytes);
  bytes = std::move(incoming);
}

void keep_greatest(std::vector<Bytes>& rows) {
  for (std::size_t offset = 0; offset < rows.front().size(); offset += sizeof(std::int64_t)) {
    std::int64_t greatest = INT64_MIN;
    for (const Bytes& row : rows) {
      std::int64_t value = 0;
      std::memcpy(&value, &row[offset], sizeof(value));
      greatest = std::max(greatest, value);
    }
    for (Bytes& row : rows) std::memcpy(&row[offset], &greatest, sizeof(greatest));
  }
}

void run_operation(const Operation& operation, const std::vector<Envelope>& envelopes) {
  Communicator& own = *operation.communicator;
  std::vector<Bytes> rows;
  for (const Operation::Buffer& buffer : operation.sent) {
    const auto bytes = device_span<std::byte>("what is sent", buffer.address, buffer.bytes);
    rows.emplace_back(bytes.begin(), bytes.end());
  }
  wait_for_other_cards([&] {
    try {
      plant_faults(own);
      // All take their peers in the same order, so none waits in a circle.
      for (int peer = 0; peer < own.size; ++peer) {
        if (peer != own.rank && involves(operation, peer))
          swap_with(own, peer, envelopes[peer], rows[peer]);
      }
    } catch (const NcclError& error) {
      own.asynchronous_error = keep_error("NCCL", error);
      hang();
    }
  });
  if (operation.kind == Operation::Kind::all_reduce) keep_greatest(rows);
  for (int peer = 0; peer < own.size; ++peer) {
    const Operation::Buffer& buffer = operation.received[peer];
    std::ranges::copy(
        rows[peer],
        device_span<std::byte>("what is received", buffer.address, buffer.bytes).data());
  }
}

}  // namespace

void enqueue_operation(Operation operation) {
  Communicator& own = *operation.communicator;
  demand(is_alike(operation.sent[own.rank], operation.received[own.rank]), ncclInvalidUsage,
         "what a rank sends to itself needs an equal receive in the same group");
  CUcontext context = nullptr;
  demand(cuCtxGetCurrent(&context) == CUDA_SUCCESS && context == own.context, ncclInvalidUsage,
         "the current context is not the communicator's");
  CUstream stream = operation.stream;
  CUstreamCaptureStatus capture{};
  demand(cuStreamIsCapturing(stream, &capture) == CUDA_SUCCESS, ncclUnhandledCudaError,
         "the stream is invalid");

  std::vector<Envelope> envelopes;
  for (int peer = 0; peer < own.size; ++peer) {
    envelopes.push_back({operation.kind, capture != CU_STREAM_CAPTURE_STATUS_NONE ? 1U : 0U,
                         involves(operation, peer) ? ++own.issued[peer] : 0, operation.sent[peer],
                         operation.received[peer]});
  }
  // Even ranks run it as late as its events allow, and odd ones as early. So one or the other goes
  // wrong if a wait is missing, before it or after.
  demand((own.rank % 2 == 0 || gradatim_simulated_hurry(stream) == CUDA_SUCCESS) &&
             enqueue_host_work(stream, "NCCL",
                               [operation = std::move(operation), envelopes] {
                                 run_operation(operation, envelopes);
                               }) == CUDA_SUCCESS,
         ncclUnhandledCudaError, "the stream takes no work");
}

}  // namespace gradatim::simulated_gpu
