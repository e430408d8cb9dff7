#include "passes/sharding/traffic.h"

#include <algorithm>
#include <map>

#include "passes/core/cost.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;

// A rank keeps its own row.
std::int64_t bytes_sent(const ir::Graph& graph, const ir::Op& exchange) {
  const ir::Type& received = graph.type(exchange.result());
  return received.bytes() - received.bytes() / received.shape[0];
}

}  // namespace

Traffic traffic_of(const ir::Graph& scheduled) {
  Traffic total;
  for (const ir::Op& op : scheduled.ops()) {
    if (op.kind == OpKind::exchange) {
      ++total.exchanges;
      total.sent_bytes += bytes_sent(scheduled, op);
    } else if (op.kind == OpKind::scan) {
      const Traffic step = traffic_of(op.body->graph);
      total.exchanges += step.exchanges * op.attributes.integer("length");
      total.sent_bytes += step.sent_bytes * op.attributes.integer("length");
    }
  }
  return total;
}

double predict_seconds(const ir::Graph& scheduled, const DeviceSpec& device,
                       const distributed::Link& link) {
  double now = 0;
  double link_free = 0;
  std::map<ir::Value, double> arrivals;
  for (const ir::Op& op : scheduled.ops()) {
    if (op.kind == OpKind::exchange) {
      link_free = std::max(link_free, now) + link.latency +
                  static_cast<double>(bytes_sent(scheduled, op)) / link.bandwidth;
      arrivals[op.result()] = link_free;
    } else if (op.kind == OpKind::wait) {
      now = std::max(now, arrivals.at(op.operands[0]));
    } else if (op.kind == OpKind::scan && communicates(op.body->graph)) {
      now += static_cast<double>(op.attributes.integer("length")) *
             predict_seconds(op.body->graph, device, link);
    } else {
      now += estimate_seconds(scheduled, op, device.rates) / device.threads;
    }
  }
  return now;
}

}  // namespace gradatim::passes
