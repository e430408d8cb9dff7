// What pure modules save: the time to record a step, and to compile a deep model.
#pragma once

namespace gradatim::bench {

// Prints one JSON line, for a Llama of this depth.
void report_recording(int layers);

}  // namespace gradatim::bench
