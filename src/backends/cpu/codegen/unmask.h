#pragma once

namespace llvm {
class Module;
}

namespace gradatim::cpu {

// Turns each load or store whose mask is a constant few first lanes, as in a native loop, into a
// plain one of a narrower vector. A masked store is slow, and a load must wait until it has reached
// the cache, so a chain of tiny kernels would spend most of its time on them.
void unmask_short_accesses(llvm::Module& module);

}  // namespace gradatim::cpu
