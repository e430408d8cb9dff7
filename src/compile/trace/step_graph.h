// A step as a runner takes it, whether it was just recorded, is replayed or came from a file.
#pragma once

#include <variant>

#include "tensor/capture.h"
#include "tensor/trace.h"

namespace gradatim::detail {

struct StepGraph {
  struct Argument {
    std::size_t position;

    bool operator==(const Argument&) const = default;
  };
  // An input is an argument of the call, the current value of a state, or one and the same tensor
  // in every call.
  using Source = std::variant<Argument, std::shared_ptr<Slot>, Tensor>;

  // The graph overwrites the input at this position, which becomes the slot's value.
  struct Store {
    std::shared_ptr<Slot> slot;
    int input;
  };

  ir::Graph build() const { return graph ? *graph : tape->graph(); }
  std::vector<Tensor> inputs_for(std::span<const Tensor> arguments) const;

  // Among the steps of one runner, equal keys mean equal graphs.
  Hash key;
  // One of the two is set. A step that is recorded on every call keeps only the tape, since its
  // graph is needed only to compile.
  std::shared_ptr<const ir::Graph> graph;
  std::shared_ptr<const Tape> tape;
  // One for each input.
  std::vector<Source> sources;
  std::vector<Store> stores;
};

}  // namespace gradatim::detail
