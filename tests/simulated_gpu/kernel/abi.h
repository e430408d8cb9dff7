// What a kernel's host code and the simulator know of each other. The lowering writes these structs
// as LLVM constants, so every field has 64 bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/address.h"

namespace gradatim::simulated_gpu {

// Who has a copy of a variable: the module, each block or each thread.
enum class Space : std::uint64_t { constant, shared, local };

// A global or an alloca. The nth variable lies in the nth window from kFirstVariableWindow.
struct Variable {
  const char* name;
  Space space;
  Address address;
  std::uint64_t size;
  // Null unless it is constant.
  std::byte* contents;
};

struct KernelDescriptor {
  const char* name;
  // Runs one thread.
  void (*entry)(const std::uint64_t* arguments);
  std::uint64_t parameter_count;
  // The sizes of block that it may be launched with.
  std::uint64_t min_threads;
  std::uint64_t max_threads;
  // Whether it has a barrier or a shuffle.
  std::uint64_t synchronizes;
  std::uint64_t variable_count;
  const Variable* variables;
};

enum class SpecialRegister : std::uint32_t { tid_x, ntid_x, ctaid_x, ctaid_y, nctaid_x, nctaid_y };
enum class AccessKind : std::uint32_t { load, store, atomic };

inline constexpr std::uint32_t kWarpSize = 32;
inline constexpr std::uint32_t kMaxThreads = 1024;

// The one symbol that a kernel's object file defines.
inline constexpr const char* kDescriptorSymbol = "simulated.descriptor";

// What a kernel calls. A `site` numbers the instruction that was replaced by the call.
namespace runtime {

void* translate(Address address, std::uint64_t bytes, std::uint64_t alignment, AccessKind kind);
std::uint32_t read_register(SpecialRegister which);
void block_barrier(std::uint32_t site, std::uint32_t barrier);
void warp_barrier(std::uint32_t site, std::uint32_t members);
std::uint32_t shuffle_butterfly(std::uint32_t site, std::uint32_t members, std::uint32_t value,
                                std::uint32_t lane_mask, std::uint32_t clamp);
void trap();

inline constexpr const char* kTranslate = "simulated.translate";
inline constexpr const char* kReadRegister = "simulated.read_register";
inline constexpr const char* kBlockBarrier = "simulated.block_barrier";
inline constexpr const char* kWarpBarrier = "simulated.warp_barrier";
inline constexpr const char* kShuffleButterfly = "simulated.shuffle_butterfly";
inline constexpr const char* kTrap = "simulated.trap";

}  // namespace runtime

}  // namespace gradatim::simulated_gpu
