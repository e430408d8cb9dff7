// Making and ending communicators, and their errors.
#include "nccl/communicator.h"

#include <cstdlib>
#include <map>
#include <mutex>
#include <random>

namespace gradatim::simulated_gpu {
namespace {

constexpr std::string_view kIdPrefix = "gradatim-simulated-nccl-";

struct Registry {
  std::mutex mutex;
  std::map<ncclComm_t, std::shared_ptr<Communicator>> communicators;
  std::string last_error;
};

// Never destroyed: a static object's destructor may still call the library.
Registry& registry() {
  static Registry& instance = *new Registry;
  return instance;
}

// What a rank tells each peer as they connect.
struct Introduction {
  int rank;
  int size;
  // Simulated cards are the same if their numbers are, under the same CUDA_VISIBLE_DEVICES.
  std::size_t card;
};

Introduction introduction_of(const Communicator& own) {
  CUdevice card = 0;
  demand(cuCtxGetDevice(&card) == CUDA_SUCCESS, ncclUnhandledCudaError, "the context has failed");
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return {own.rank, own.size,
          std::hash<std::string>()(fmt::format("{} {}", card, visible != nullptr ? visible : ""))};
}

// Each rank calls those below it.
void connect_peers(Communicator& own, std::string_view id) {
  const auto name_of = [&](int rank) { return fmt::format("{}-{}", id, rank); };
  const Introduction self = introduction_of(own);
  const Socket listener = Socket::listen(name_of(own.rank));
  for (int count = 0; count < own.size - 1; ++count) {
    Socket socket = count < own.rank ? Socket::connect(name_of(count)) : listener.accept();
    socket.write_value(self);
    const auto other = socket.read_value<Introduction>();
    demand(other.size == own.size, ncclInvalidUsage, "rank {} counts {} ranks, and rank {} {}",
           own.rank, own.size, other.rank, other.size);
    demand(other.card != self.card, ncclInvalidUsage, "ranks {} and {} are on the same GPU",
           own.rank, other.rank);
    own.peers[other.rank] = std::move(socket);
  }
}

}  // namespace

ncclResult_t keep_error(const char* name, const NcclError& error) {
  fmt::print(stderr, "simulated GPU: {}: {}\n", name, error.reason);
  const std::scoped_lock lock(registry().mutex);
  registry().last_error = error.reason;
  return error.result;
}

std::shared_ptr<Communicator> find_communicator(ncclComm_t handle) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().communicators.find(handle);
  demand(found != registry().communicators.end(), ncclInvalidArgument,
         "the communicator is null or destroyed");
  return found->second;
}

}  // namespace gradatim::simulated_gpu

using namespace gradatim::simulated_gpu;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's are in camel case.

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return catch_error(__func__, [&] {
    demand(id != nullptr, ncclInvalidArgument, "the pointer is null");
    *id = {};
    std::random_device random;
    fmt::format_to(&id->internal[0], "{}{:08x}{:08x}", kIdPrefix, random(), random());
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int size, ncclUniqueId id, int rank) {
  return catch_error(__func__, [&] {
    demand(handle != nullptr, ncclInvalidArgument, "the pointer is null");
    demand(rank >= 0 && rank < size, ncclInvalidArgument, "there is no rank {} among {}", rank,
           size);
    id.internal[NCCL_UNIQUE_ID_BYTES - 1] = '\0';
    const std::string_view name = &id.internal[0];
    demand(name.starts_with(kIdPrefix), ncclInvalidArgument, "the id is not from ncclGetUniqueId");
    CUcontext context = nullptr;
    demand(cuCtxGetCurrent(&context) == CUDA_SUCCESS && context != nullptr, ncclInvalidUsage,
           "this thread has no context, and so no device");
    const auto made = std::make_shared<Communicator>(rank, size, context, std::vector<Socket>(size),
                                                     std::vector<std::uint64_t>(size));
    connect_peers(*made, name);
    const std::scoped_lock lock(registry().mutex);
    *handle = reinterpret_cast<ncclComm_t>(made.get());
    registry().communicators.emplace(*handle, made);
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return catch_error(__func__, [&] {
    const std::shared_ptr<Communicator> own = find_communicator(handle);
    // The real one would wait for ever. The registry has the other reference.
    demand(own.use_count() == 2, ncclInvalidUsage, "a graph or queued work still uses it");
    const std::scoped_lock lock(registry().mutex);
    registry().communicators.erase(handle);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* error) {
  return catch_error(__func__, [&] {
    demand(error != nullptr, ncclInvalidArgument, "the pointer is null");
    *error = find_communicator(handle)->asynchronous_error;
  });
}

const char* ncclGetLastError(ncclComm_t /*handle*/) {
  thread_local std::string copy;
  const std::scoped_lock lock(registry().mutex);
  copy = registry().last_error;
  return copy.c_str();
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess: return "no error";
    case ncclUnhandledCudaError: return "unhandled cuda error";
    case ncclSystemError: return "unhandled system error";
    case ncclInvalidArgument: return "invalid argument";
    case ncclInvalidUsage: return "invalid usage";
    case ncclRemoteError: return "remote process exited or there was a network error";
    default: return "a result that the simulated library never returns";
  }
}
