#include "driver/scheduling.h"

#include "base/float_mode.h"
#include "driver/call.h"
#include "driver/pools.h"

namespace gradatim::simulated_gpu {
namespace {

void take_turns_with_legacy_stream(Stream& stream) {
  Stream& legacy = stream.context->legacy_stream;
  if (&stream != &legacy) {
    stream.pending->wait_for(legacy.pending->end());
    return;
  }
  for (const std::shared_ptr<Stream>& other : stream.context->streams) {
    if (!other->blocking) continue;
    if (other->capture) {
      invalidate(*other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                 "the legacy default stream would wait for a capturing stream");
    }
    legacy.pending->wait_for(other->pending->end());
  }
}

void run_work(const std::shared_ptr<const Work>& work) {
  try {
    work->run();
  } catch (const Fault& fault) {
    report(work->name, fault.message);
    state().sticky_error = fault.code;
    throw Refusal{fault.code};
  }
}

}  // namespace

std::shared_ptr<Stream> create_stream(Context& context, bool blocking) {
  std::erase_if(context.streams, [](const std::shared_ptr<Stream>& stream) {
    return stream->destroyed && stream->pending->end().reached();
  });
  return context.streams.emplace_back(
      std::make_shared<Stream>(Stream{.context = &context, .blocking = blocking}));
}

Stream& find_stream(Context& context, CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return context.legacy_stream;
  if (handle == CU_STREAM_PER_THREAD) {
    std::shared_ptr<Stream>& own = context.per_thread_streams[std::this_thread::get_id()];
    if (!own) own = create_stream(context, /*blocking=*/true);
    return *own;
  }
  Stream& stream = *state().streams.at(handle);
  require(stream.context == &context, CUDA_ERROR_INVALID_CONTEXT,
          "the stream is of card {}, but the current context of card {}", stream.context->card,
          context.card);
  return stream;
}

WorkQueue& queue_of(Stream& stream) {
  if (stream.capture) {
    if (stream.capture->invalidated) throw Refusal{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
    return *stream.captured;
  }
  if (stream.blocking) take_turns_with_legacy_stream(stream);
  return *stream.pending;
}

void enqueue(Stream& stream, std::string name, std::function<void()> run) {
  queue_of(stream).push(std::make_shared<Work>(Work{std::move(name), std::move(run)}));
}

void record_event(Event& event, Stream& stream) {
  const auto time = std::make_shared<std::chrono::steady_clock::time_point>();
  enqueue(stream, "an event", [time] { *time = std::chrono::steady_clock::now(); });
  event.record = {queue_of(stream).end(), time, stream.capture};
}

void wait_until(const WorkQueue::Position& position) {
  // A card's arithmetic does not follow the host's mode. Fibers keep the one that they start in.
  const DefaultFloatMode float_mode;
  ++state().counters.synchronizations;
  position.drain(run_work);
  release_pools_to_their_thresholds();
}

void wait_for_stream(Stream& stream) {
  require_no_capture(stream);
  wait_until(queue_of(stream).end());
}

void wait_for_context(Context& context) {
  require_no_capture(context.legacy_stream);
  const auto everything = std::make_shared<WorkQueue>();
  everything->wait_for(context.legacy_stream.pending->end());
  for (const std::shared_ptr<Stream>& stream : context.streams) {
    require_no_capture(*stream);
    everything->wait_for(stream->pending->end());
  }
  wait_until(everything->end());
}

void invalidate(Capture& capture, CUresult code, std::string_view reason) {
  capture.invalidated = true;
  refuse(code, "{}", reason);
}

void require_no_capture() {
  for (const std::shared_ptr<Capture>& capture : state().captures) {
    const bool own = capture->thread == std::this_thread::get_id();
    if (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
        (own && capture->mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)) {
      invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed during a capture");
    }
  }
}

void require_no_capture(const Stream& stream) {
  if (stream.capture) {
    invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
               "not allowed on a capturing stream");
  }
  require_no_capture();
}

}  // namespace gradatim::simulated_gpu
