// What the exchanges of a scheduled graph cost.
#pragma once

#include "distributed/communicator.h"
#include "ir/graph.h"
#include "passes/core/device_spec.h"

namespace gradatim::passes {

// Of one rank, in one run.
struct Traffic {
  std::int64_t exchanges = 0;
  std::int64_t sent_bytes = 0;
};

Traffic traffic_of(const ir::Graph& scheduled);

// The time of a run, in which the link carries one exchange after another while the rank computes.
double predict_seconds(const ir::Graph& scheduled, const DeviceSpec& device,
                       const distributed::Link& link);

}  // namespace gradatim::passes
