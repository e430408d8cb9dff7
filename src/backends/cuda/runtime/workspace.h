// What lies where in a program's workspace:
//
//   arena | status, prints | constants | copies of arguments | results
//
// A CUDA graph holds addresses, so all that changes from call to call passes through here.
#pragma once

#include <map>

#include "lowering/commands.h"

namespace gradatim::cuda {

// Kernels write it, and those that store state read it.
struct Status {
  // 0, or the number from 1 of the first command that failed.
  std::int64_t failure;
  // If that met indices out of range, the largest of them as an unsigned number.
  std::int64_t index;
};

// The room for the elements that one print shows.
inline constexpr std::int64_t kPrintBytes = 128;

struct WorkspaceLayout {
  explicit WorkspaceLayout(const lowering::CommandList& list);

  // From the start of the workspace. The host reads back the status and the prints together.
  std::int64_t status;
  std::int64_t report_bytes;
  // From the status, by their bits.
  std::map<std::int64_t, std::int64_t> constants;
  // What each run first writes at the status: zeros, and the constants.
  std::vector<std::byte> header;
  // For each buffer of the list. Resident inputs have none.
  std::vector<std::optional<std::int64_t>> offsets;
  std::int64_t bytes;
};

}  // namespace gradatim::cuda
