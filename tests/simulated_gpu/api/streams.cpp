// Streams, and the events that order them.
#include <algorithm>

#include "driver/call.h"
#include "driver/scheduling.h"

using namespace gradatim::simulated_gpu;

namespace {

// What the host may wait for or time: an event that is not a mere edge of a capture.
void require_not_captured(const Event& event) {
  if (event.record && event.record->capture) {
    invalidate(*event.record->capture, CUDA_ERROR_CAPTURED_EVENT,
               "the event was last recorded in a capture, without CU_EVENT_RECORD_EXTERNAL");
  }
}

// A stream joins a capture by waiting for one of its events.
void join_capture(Stream& stream, const std::shared_ptr<Capture>& capture) {
  if (stream.capture == capture) return;
  if (stream.capture) {
    invalidate(*stream.capture,
               capture ? CUDA_ERROR_STREAM_CAPTURE_MERGE : CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
               "a capturing stream cannot wait for an event from outside its capture");
  }
  require(std::ranges::count(state().captures, capture) == 1, CUDA_ERROR_CAPTURED_EVENT,
          "the event was last recorded in a capture that has ended");
  if (&stream == &stream.context->legacy_stream) {
    invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
               "the legacy default stream cannot join a capture");
  }
  stream.capture = capture;
  stream.captured = std::make_shared<WorkQueue>();
  capture->streams.push_back(&stream);
}

std::chrono::steady_clock::time_point time_of(CUevent handle) {
  const Event& event = *state().events.at(handle);
  require_not_captured(event);
  require(event.timed && event.record, CUDA_ERROR_INVALID_HANDLE,
          "the event was never recorded, or has timing disabled");
  if (!event.record->position.reached()) throw Refusal{CUDA_ERROR_NOT_READY};
  return *event.record->time;
}

}  // namespace

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call_in_context(__func__, [&](Context& context) {
    require_flags_among(flags, CU_STREAM_NON_BLOCKING);
    pointee(stream) = state().streams.add(create_stream(context, flags != CU_STREAM_NON_BLOCKING));
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call_in_context(__func__, [&](Context&) {
    require(!state().streams.at(stream)->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the stream is capturing");
    state().streams.remove(stream)->destroyed = true;
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call_in_context(__func__,
                         [&](Context& context) { wait_for_stream(find_stream(context, stream)); });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
  return call_in_context(__func__, [&](Context& context) {
    require_flags_among(flags, CU_EVENT_WAIT_DEFAULT);
    Stream& stream = find_stream(context, handle);
    const std::optional<Event::Record>& record = state().events.at(event)->record;
    if (!record) return;
    join_capture(stream, record->capture);
    queue_of(stream).wait_for(record->position);
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call_in_context(__func__, [&](Context& context) {
    require_flags_among(flags, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
    const bool timed = (flags & CU_EVENT_DISABLE_TIMING) == 0;
    pointee(event) = state().events.add(std::make_shared<Event>(Event{&context, timed}));
  });
}

CUresult cuEventDestroy(CUevent event) {
  return call_in_context(__func__, [&](Context&) { state().events.remove(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_DEFAULT);
}

CUresult cuEventRecordWithFlags(CUevent event_handle, CUstream stream_handle, unsigned flags) {
  return call_in_context(__func__, [&](Context& context) {
    require_flags_among(flags, CU_EVENT_RECORD_EXTERNAL);
    const std::shared_ptr<Event>& event = state().events.at(event_handle);
    Stream& stream = find_stream(context, stream_handle);
    require(event->context == &context, CUDA_ERROR_INVALID_HANDLE, "the event is of another card");
    if (flags == CU_EVENT_RECORD_EXTERNAL) {
      require(stream.capture != nullptr, CUDA_ERROR_INVALID_VALUE,
              "CU_EVENT_RECORD_EXTERNAL is invalid outside a capture");
      queue_of(stream).push(std::make_shared<Work>(Work{.external_event = event}));
    } else {
      record_event(*event, stream);
    }
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return call_in_context(__func__, [&](Context&) {
    const Event& event = *state().events.at(handle);
    require_not_captured(event);
    require_no_capture();
    if (event.record) wait_until(event.record->position);
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return call_in_context(__func__, [&](Context&) {
    pointee(milliseconds) =
        std::chrono::duration<float, std::milli>(time_of(end) - time_of(start)).count();
  });
}
