// Running a step's program on tensors and state.
#pragma once

#include "compile/plan/executable.h"
#include "tensor/trace.h"

namespace gradatim::detail {

struct Launch {
  struct Store {
    std::shared_ptr<Slot> slot;
    // The position of the input that is overwritten.
    int input;
  };

  // Computes the lazy ones among `tensors`, which are the program's inputs.
  // The outputs get memory of their own, unless there is a `destination` for each.
  Launch(const Executable& executable, const std::vector<Tensor>& tensors, int threads,
         std::vector<StoragePtr> destinations = {});

  // The first `count` outputs as tensors. They hold their values once the program has run.
  std::vector<Tensor> results(const Executable& executable, std::size_t count,
                              const std::shared_ptr<const Provenance>& provenance) const;

  // Runs the program, and commits the stores. Drop all tensors that the step made first: whatever
  // then still refers to a state's old value is the user's, and gets to keep it.
  void run(const Executable& executable, std::span<const Store> stores, const Storage& workspace,
           std::span<backends::Time> times);

  std::vector<StoragePtr> inputs;
  std::vector<StoragePtr> outputs;
};

// Makes `data` the value of the slot, or with `ranks` this rank's part of it.
void commit(Slot& slot, StoragePtr data, const distributed::CommunicatorPtr& ranks = nullptr);

}  // namespace gradatim::detail
