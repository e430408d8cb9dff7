// Capturing work into graphs, and launching them.
#include "driver/call.h"
#include "driver/scheduling.h"

using namespace gradatim::simulated_gpu;

namespace {

// Returns a capture's streams to normal, and gives what its first stream's end depends on.
// Other branches come as late as their events allow, which shows a missing dependency.
std::shared_ptr<Graph> finish_capture(const std::shared_ptr<Capture>& capture) {
  Stream& origin = *capture->streams.front();
  auto graph = std::make_shared<Graph>(Graph{origin.context});
  origin.captured->end().drain([&](auto node) { graph->nodes.push_back(std::move(node)); });

  bool joined = true;
  for (Stream* stream : capture->streams) {
    stream->captured->end().drain([&](const auto&) { joined = false; });
    stream->capture = nullptr;
    stream->captured = nullptr;
  }
  std::erase(state().captures, capture);
  if (capture->invalidated) throw Refusal{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
  require(joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
          "a stream joined the capture, and the first stream never waited for all its work");
  return graph;
}

}  // namespace

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call_in_context(__func__, [&](Context& context) {
    Stream& stream = find_stream(context, handle);
    require(&stream != &context.legacy_stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the legacy default stream cannot be captured");
    require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
    stream.capture = state().captures.emplace_back(
        std::make_shared<Capture>(Capture{mode, std::this_thread::get_id(), {&stream}}));
    stream.captured = std::make_shared<WorkQueue>();
    ++state().counters.captures;
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return call_in_context(__func__, [&](Context& context) {
    const std::shared_ptr<Capture>& capture = find_stream(context, handle).capture;
    pointee(status) = !capture               ? CU_STREAM_CAPTURE_STATUS_NONE
                      : capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                             : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return call_in_context(__func__, [&](Context& context) {
    pointee(graph) = nullptr;
    const Stream& stream = find_stream(context, handle);
    const std::shared_ptr<Capture> capture = stream.capture;
    require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    require(capture->streams.front() == &stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
            "the capture began on another stream");
    require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                capture->thread == std::this_thread::get_id(),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread");
    *graph = state().graphs.add(finish_capture(capture));
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long flags) {
  return call_in_context(__func__, [&](Context&) {
    require(flags == 0, CUDA_ERROR_NOT_SUPPORTED, "no flags are simulated");
    pointee(executable) = state().executable_graphs.add(state().graphs.at(graph));
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return call_in_context(__func__, [&](Context& context) {
    const Graph& graph = *state().executable_graphs.at(executable);
    Stream& stream = find_stream(context, handle);
    require(graph.context == &context, CUDA_ERROR_INVALID_CONTEXT, "the graph is of another card");
    if (stream.capture) require_no_capture(stream);
    WorkQueue& queue = queue_of(stream);
    for (const std::shared_ptr<const Work>& node : graph.nodes) {
      if (node->external_event) {
        record_event(*node->external_event, stream);
      } else {
        queue.push(node);
      }
    }
    ++state().counters.graph_launches;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call_in_context(__func__, [&](Context&) { state().graphs.remove(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call_in_context(__func__, [&](Context&) { state().executable_graphs.remove(executable); });
}
