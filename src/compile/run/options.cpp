#include "compile/run/options.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/os.h"
#include "base/threads.h"

namespace gradatim::detail {
namespace {

constexpr int kMaxThreads = 1024;

}  // namespace

int checked_threads(int threads) {
  if (threads < 1 || threads > kMaxThreads)
    fail("threads is {}, but must be from 1 to {}, or 0 for the default", threads, kMaxThreads);
  return threads;
}

Device device_of_rank(Device first, const distributed::Communicator& ranks) {
  if (first.kind() == Device::Kind::cpu || first.is_for_planning() || ranks.local_ranks == 1)
    return first;
  // With none, the first use of the device says why.
  const int gpus = count_gpus();
  if (gpus > 0 && ranks.local_ranks > gpus - first.index()) {
    throw Error(fmt::format("{} ranks on {} need a GPU each, from {} on, but the driver sees {}. "
                            "Start fewer ranks on this host, or check CUDA_VISIBLE_DEVICES",
                            ranks.local_ranks, os::host_name(), to_string(first), gpus),
                Error::Code::device_unavailable);
  }
  return gpus > 0 ? Device::cuda(first.index() + ranks.local_rank) : first;
}

StepOptions resolve(const CompileOptions& options) {
  if (options.threads != 0) checked_threads(options.threads);
  if (options.memory_budget < 0) {
    fail("memory_budget is {}, but must be a number of bytes, or 0 for none",
         std::int64_t{options.memory_budget});
  }
  if (options.precision != DType::f32 && options.precision != DType::bf16)
    fail("precision is {}, but must be f32 or bf16", to_string(options.precision));
  const bool is_sharded = options.sharding != Sharding::none;
  if (options.ranks && !is_sharded)
    fail("the options have ranks but no sharding; set it to data or zero3");

  ProgramOptions program{.device = options.device,
                         .threads = default_threads(),
                         .check_nan = options.check_nan,
                         .memory_budget = options.memory_budget,
                         .precision = options.precision};
  if (is_sharded) {
    const distributed::CommunicatorPtr ranks =
        Access::communicator(options.ranks ? *options.ranks : Ranks::world());
    program.device = device_of_rank(options.device, *ranks);
    program.threads = ranks->threads;
    if (ranks->size() > 1) program.communicator = ranks;
    program.shards_state = ranks->size() > 1 && options.sharding == Sharding::zero3;
  }
  if (options.threads > 0) program.threads = options.threads;
  const bool is_one_program =
      options.fullgraph || options.record_once || options.memory_budget > 0 || is_sharded;
  return {std::move(program),
          {.fullgraph = is_one_program, .check_purity = options.check_purity},
          options.profile};
}

}  // namespace gradatim::detail
