// How work gets into streams and captures, and when it runs.
#pragma once

#include "driver/state.h"

namespace gradatim::simulated_gpu {

[[nodiscard]] std::shared_ptr<Stream> create_stream(Context& context, bool blocking);

// Takes the handles of the default streams too. Refuses a stream of another context.
[[nodiscard]] Stream& find_stream(Context& context, CUstream handle);

// Where a stream's next work goes: its own queue, or its part of a capture. First it is made to
// wait for the streams that it takes turns with.
[[nodiscard]] WorkQueue& queue_of(Stream& stream);

void enqueue(Stream& stream, std::string name, std::function<void()> run);
void record_event(Event& event, Stream& stream);

// Run the work that the host has to wait for, and no other.
void wait_until(const WorkQueue::Position& position);
void wait_for_stream(Stream& stream);
void wait_for_context(Context& context);

// Spoils a capture, as any error in it does, and refuses the call.
[[noreturn]] void invalidate(Capture& capture, CUresult code, std::string_view reason);

// For what cuda.h calls potentially unsafe: the calls that a graph would not replay.
void require_no_capture();
// The same, and the stream must not be capturing, in whichever mode or thread.
void require_no_capture(const Stream& stream);

}  // namespace gradatim::simulated_gpu
