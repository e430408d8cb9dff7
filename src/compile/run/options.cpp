#include "compile/run/options.h"

#include "base/error.h"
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
  if (is_sharded && options.device != Device::cpu()) {
    fail(
        "a step on {} cannot be sharded: it runs on one GPU. Set sharding to none, or the device "
        "to "
        "cpu",
        to_string(options.device));
  }

  ProgramOptions program{.device = options.device,
                         .threads = default_threads(),
                         .check_nan = options.check_nan,
                         .memory_budget = options.memory_budget,
                         .precision = options.precision};
  if (is_sharded) {
    const distributed::CommunicatorPtr ranks =
        Access::communicator(options.ranks ? *options.ranks : Ranks::world());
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
