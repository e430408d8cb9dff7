// Decides where each value of a fused graph lies, so that few need a copy or a buffer of their own.
//
// A value that ends up in an output, in the input that it is stored to, or in a concat is computed
// right there. Otherwise it takes the buffer of an operand that dies as it is made, or a new one.
#pragma once

#include "lowering/builder.h"

namespace gradatim::lowering {

// Where a graph's inputs and outputs lie.
struct Ports {
  std::vector<View> inputs;
  std::vector<View> outputs;
  // Whether a run that fails must leave the inputs as they were.
  bool guards_inputs = true;
};

class Placement {
 public:
  Placement(const ir::Graph& graph, CommandBuilder& out, Ports ports);

  const View& view(ir::Value value) const { return views_[value]; }
  const View& output(std::size_t index) const { return outputs_[index]; }

  // The position of the last op that may fail, or -1. No input changes until it has run.
  int last_check() const { return last_check_; }

  // Says where a value lies that `place` did not choose for.
  void bind(ir::Value value, View view);

  // Chooses where the result of an op goes. Of the op's operands, it may overwrite those in
  // `overwritable`, each element with its own. The view is dense, unless the op can write
  // with other strides.
  const View& place(ir::Value result, std::span<const ir::Value> overwritable = {});

 private:
  // Where a value is needed in the end.
  struct Destination {
    enum class Kind : std::uint8_t { none, output, input, concat };

    Kind kind = Kind::none;
    // The number of the output, the input, or the result of the concat.
    ir::Value target = ir::kNoValue;
    // For a concat: the operand that the value is, but for reshapes, and where that starts.
    ir::Value part = ir::kNoValue;
    std::int64_t start = 0;
  };

  void find_last_reads();
  void find_destinations();
  void want_parts_in(const ir::Op& concat);
  void want(ir::Value value, const Destination& destination);

  std::optional<View> fitted(const View& there, ir::Value value) const;
  View in_concat(const Destination& destination);
  std::optional<View> at_destination(ir::Value value, std::span<const ir::Value> overwritable);
  bool may_overwrite(const View& view, ir::Value result,
                     std::span<const ir::Value> overwritable) const;
  int& last_read(const View& view);

  const ir::Graph& graph_;
  CommandBuilder& out_;
  std::vector<View> views_;
  std::vector<bool> is_placed_;
  std::vector<View> outputs_;
  std::vector<Destination> destinations_;
  // The position of the last op that reads each value, through views too, and each buffer.
  std::vector<int> value_last_read_;
  std::vector<int> buffer_last_read_;
  int last_check_ = -1;
};

}  // namespace gradatim::lowering
