#include "backends/cuda/runtime/graph.h"

#include <memory>

namespace gradatim::cuda {

Graph::Graph(Context& context, const std::function<void(CUstream)>& enqueue) : context_(context) {
  constexpr std::string_view kDoing = "capturing a graph";
  const Driver& cuda = driver();
  const Context::Queue queue(context);
  succeed(cuda.cuStreamBeginCapture(queue.own_stream(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
          kDoing);
  // The capture must end whatever happens, or the stream would be of no more use.
  std::exception_ptr error;
  try {
    enqueue(queue.own_stream());
  } catch (...) {
    error = std::current_exception();
  }
  CUgraph graph = nullptr;
  const CUresult ended = cuda.cuStreamEndCapture(queue.own_stream(), &graph);
  const std::unique_ptr<CUgraph_st, decltype(cuda.cuGraphDestroy)> owner(graph,
                                                                         cuda.cuGraphDestroy);
  if (error) std::rethrow_exception(error);
  succeed(ended, kDoing);
  succeed(cuda.cuGraphInstantiateWithFlags(&executable_, graph, 0), kDoing);
}

// The driver keeps a graph until its launches have ended.
Graph::~Graph() {
  const Context::Current current(context_);
  driver().cuGraphExecDestroy(executable_);
}

void Graph::launch(const Context::Queue& queue) const {
  succeed(driver().cuGraphLaunch(executable_, queue.stream()), "launching a graph");
}

Stopwatch::~Stopwatch() {
  const Context::Current current(context_);
  for (CUevent event : events_) driver().cuEventDestroy(event);
}

void Stopwatch::make_marks(std::size_t count) {
  while (events_.size() < count) {
    CUevent event = nullptr;
    succeed(driver().cuEventCreate(&event, CU_EVENT_DEFAULT), "making an event");
    events_.push_back(event);
  }
}

void Stopwatch::mark(std::size_t which, CUstream stream, bool is_capturing) const {
  // Without this flag, a capture takes an event for a dependency and does not record it.
  const unsigned flags = is_capturing ? CU_EVENT_RECORD_EXTERNAL : CU_EVENT_RECORD_DEFAULT;
  succeed(driver().cuEventRecordWithFlags(events_[which], stream, flags), "timing");
}

double Stopwatch::seconds_between(std::size_t first, std::size_t second) const {
  float milliseconds = 0;
  succeed(driver().cuEventElapsedTime(&milliseconds, events_[first], events_[second]), "timing");
  return milliseconds / 1e3;
}

}  // namespace gradatim::cuda
