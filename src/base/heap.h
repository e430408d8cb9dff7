#pragma once

namespace gradatim {

// False for a static variable, and for a local variable of this thread or the main one.
bool is_on_heap(const void* address);

}  // namespace gradatim
