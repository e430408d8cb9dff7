// The calls that move data, and their groups.
#include <optional>
#include <utility>

#include "nccl/operation.h"

using namespace gradatim::simulated_gpu;

namespace {

using Buffer = Operation::Buffer;

thread_local int group_depth = 0;
// The sends and receives of this thread's open group.
thread_local std::optional<Operation> group;

std::size_t size_of(ncclDataType_t type) {
  switch (type) {
    case ncclInt8:
    case ncclUint8: return 1;
    case ncclFloat16:
    case ncclBfloat16: return 2;
    case ncclInt32:
    case ncclUint32:
    case ncclFloat32: return 4;
    case ncclInt64:
    case ncclUint64:
    case ncclFloat64: return 8;
    default: throw NcclError{ncclInvalidArgument, "the data type is invalid, or not simulated"};
  }
}

Buffer buffer_at(const void* address, std::size_t count, ncclDataType_t type) {
  const auto number = reinterpret_cast<CUdeviceptr>(address);
  demand(number != 0 && number % size_of(type) == 0, ncclInvalidArgument,
         "a buffer is null or misaligned");
  return {number, count * size_of(type), type};
}

bool overlap(const Buffer& a, const Buffer& b) {
  return a.address < b.address + b.bytes && b.address < a.address + a.bytes;
}

// Every rank sends `sent` to all, and the rows that they receive lie `stride` bytes apart.
void enqueue_collective(Operation operation, Buffer sent, Buffer received, std::uint64_t stride) {
  demand(group_depth == 0, ncclInvalidUsage, "a collective in a group is not simulated");
  const Communicator& own = *operation.communicator;
  const bool is_in_place = sent.address == received.address + own.rank * stride;
  for (int peer = 0; peer < own.size; ++peer, received.address += stride) {
    demand(is_in_place || !overlap(sent, received), ncclInvalidArgument,
           "the buffers overlap, but not as for a call in place");
    operation.sent[peer] = sent;
    operation.received[peer] = received;
  }
  enqueue_operation(std::move(operation));
}

void end_group() {
  std::optional<Operation> ended = std::exchange(group, std::nullopt);
  if (!ended) return;
  for (const Buffer& sent : ended->sent) {
    for (const Buffer& received : ended->received)
      demand(!overlap(sent, received), ncclInvalidUsage, "a group receives into what it sends");
  }
  enqueue_operation(*std::move(ended));
}

void add_to_group(std::vector<Buffer> Operation::* side, const Buffer& buffer, int peer,
                  ncclComm_t handle, CUstream stream) {
  const std::shared_ptr<Communicator> own = find_communicator(handle);
  demand(peer >= 0 && peer < own->size, ncclInvalidArgument, "there is no rank {} among {}", peer,
         own->size);
  if (!group) group = Operation{Operation::Kind::point_to_point, own, stream};
  demand(
      group->communicator == own && group->stream == stream && ((*group).*side)[peer].address == 0,
      ncclInvalidUsage,
      "a simulated group has one communicator and stream, and one message each way to a peer");
  ((*group).*side)[peer] = buffer;
  if (group_depth == 0) end_group();
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's are abbreviated.

ncclResult_t ncclAllGather(const void* sent, void* received, std::size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  return catch_error(__func__, [&] {
    enqueue_collective({Operation::Kind::all_gather, find_communicator(handle), stream},
                       buffer_at(sent, count, type), buffer_at(received, count, type),
                       count * size_of(type));
  });
}

ncclResult_t ncclAllReduce(const void* sent, void* received, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  return catch_error(__func__, [&] {
    // NCCL's sums have no fixed order, so the back end must not use them.
    demand(type == ncclInt64 && reduction == ncclMax, ncclInvalidArgument,
           "only the greatest of 64-bit integers is simulated");
    enqueue_collective({Operation::Kind::all_reduce, find_communicator(handle), stream},
                       buffer_at(sent, count, type), buffer_at(received, count, type), 0);
  });
}

ncclResult_t ncclSend(const void* sent, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return catch_error(__func__, [&] {
    add_to_group(&Operation::sent, buffer_at(sent, count, type), peer, handle, stream);
  });
}

ncclResult_t ncclRecv(void* received, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return catch_error(__func__, [&] {
    add_to_group(&Operation::received, buffer_at(received, count, type), peer, handle, stream);
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return catch_error(__func__, [] {
    demand(group_depth > 0, ncclInvalidUsage, "no group is open");
    if (--group_depth == 0) end_group();
  });
}
