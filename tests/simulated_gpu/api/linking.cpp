// From PTX to a cubin.
#include <bit>
#include <tuple>

#include "compiler/load.h"
#include "device/settings.h"
#include "driver/call.h"
#include "driver/cubin.h"
#include "driver/ptx.h"

using namespace gradatim::simulated_gpu;

namespace {

void write_log(std::span<char> log, std::string_view text) {
  if (!log.empty()) log[text.copy(log.data(), log.size() - 1)] = '\0';
}

std::span<char> error_log_among(unsigned count, CUjit_option* options, void** values) {
  char* buffer = nullptr;
  std::size_t size = 0;
  for (unsigned i = 0; i < count; ++i) {
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER) {
      buffer = static_cast<char*>(values[i]);
    } else if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) {
      size = std::bit_cast<std::uintptr_t>(values[i]);
    } else {
      refuse(CUDA_ERROR_NOT_SUPPORTED, "option {} is not simulated", static_cast<int>(options[i]));
    }
  }
  require(buffer != nullptr || size == 0, CUDA_ERROR_INVALID_VALUE, "the error log has no buffer");
  return {buffer, size};
}

void complete(Link& link) {
  try {
    if (!settings().dump_folder.empty()) dump_ptx(*link.ptx, settings().dump_folder);
    link.cubin = make_cubin(*link.ptx);
    // Only loading shows which functions the host's code needs.
    std::ignore = load_kernel(object_in_cubin(link.cubin.data()));
    if (settings().run_ptxas) check_with_ptxas(*link.ptx);
  } catch (const Refusal& refusal) {
    write_log(link.error_log, refusal.reason);
    throw;
  }
}

}  // namespace

CUresult cuLinkCreate(unsigned option_count, CUjit_option* options, void** values,
                      CUlinkState* link) {
  return call_in_context(__func__, [&](Context&) {
    const std::span<char> log = error_log_among(option_count, options, values);
    write_log(log, "");
    pointee(link) = state().links.add(std::make_shared<Link>(Link{log}));
  });
}

CUresult cuLinkAddData(CUlinkState handle, CUjitInputType type, void* data, std::size_t size,
                       const char* /*name*/, unsigned option_count, CUjit_option* /*options*/,
                       void** /*values*/) {
  return call_in_context(__func__, [&](Context&) {
    Link& link = *state().links.at(handle);
    require(type == CU_JIT_INPUT_PTX && option_count == 0 && !link.ptx, CUDA_ERROR_NOT_SUPPORTED,
            "only one input, of PTX and with no options of its own, is simulated");
    const std::string_view text(&pointee(static_cast<const char*>(data)), size);
    require(text.ends_with('\0'), CUDA_ERROR_INVALID_VALUE,
            "PTX must end with a null, which its size counts");
    link.ptx = text.substr(0, text.find('\0'));
  });
}

CUresult cuLinkComplete(CUlinkState handle, void** cubin, std::size_t* size) {
  std::shared_ptr<Link> link;
  const CUresult found = call_in_context(__func__, [&](Context&) {
    link = state().links.at(handle);
    require(link->ptx.has_value(), CUDA_ERROR_INVALID_VALUE, "the link has no input");
  });
  if (found != CUDA_SUCCESS) return found;
  // Without the lock, so that several threads can compile at once.
  return catch_refusal(__func__, [&] {
    complete(*link);
    pointee(cubin) = link->cubin.data();
    if (size != nullptr) *size = link->cubin.size();
  });
}

CUresult cuLinkDestroy(CUlinkState link) {
  return call(__func__, [&] { state().links.remove(link); });
}
