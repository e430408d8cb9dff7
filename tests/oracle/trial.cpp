#include "oracle/trial.h"

#include <gradatim/sharding.h>
#include <gradatim/state.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/os.h"
#include "support/budget.h"
#include "tensor/capture.h"

namespace gradatim::oracle {
namespace {

// A graph that returns what it would have stored, after its own outputs.
struct Storeless {
  ir::Graph graph;
  // The position of the input that each of those values goes to.
  std::vector<std::size_t> targets;
};

Storeless without_stores(const ir::Graph& graph) {
  Storeless result;
  std::vector<ir::Value> renamed(graph.value_count());
  for (const ir::Value input : graph.inputs()) {
    renamed[input] = result.graph.add_input(graph.type(input));
  }
  std::vector<ir::Value> outputs = graph.outputs();
  for (const ir::Op& op : graph.ops()) {
    if (op.kind == ir::OpKind::store) {
      const auto target = std::ranges::find(graph.inputs(), op.operands[0]);
      result.targets.push_back(target - graph.inputs().begin());
      outputs.push_back(op.operands[1]);
      continue;
    }
    ir::Op copy = op;
    for (ir::Value& operand : copy.operands) operand = renamed[operand];
    const ir::Op& added = result.graph.add(std::move(copy));
    for (std::size_t i = 0; i < op.results.size(); ++i) renamed[op.results[i]] = added.results[i];
  }
  for (ir::Value& output : outputs) output = renamed[output];
  result.graph.set_outputs(std::move(outputs));
  return result;
}

// The inputs of one run. Those that are stored to live in buffers, and nothing else refers to
// their memory, so the stores are made in place.
class Arguments {
 public:
  Arguments(const std::vector<ir::Array>& inputs, const std::set<std::size_t>& states)
      : buffers_(inputs.size()) {
    for (const ir::Array& input : inputs) tensors_.push_back(to_tensor(input));
    for (const std::size_t i : states) buffers_[i] = Buffer(std::exchange(tensors_[i], {}));
  }

  std::vector<Tensor> values() const {
    std::vector<Tensor> values = tensors_;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (buffers_[i].defined()) values[i] = buffers_[i].value();
    }
    return values;
  }
  void store(std::size_t target, const Tensor& value) { buffers_[target] = value; }

 private:
  std::vector<Tensor> tensors_;
  std::vector<Buffer> buffers_;
};

Tensor marked(const Tensor& x, int axis, int ranks) {
  ShardingSpec spec;
  spec.dimensions.resize(axis);
  spec.dimensions.emplace_back("data");
  return mark_sharding(x, {{"data", ranks}}, spec);
}

Results run_twice(const Trial& trial, CompileOptions options, bool squeeze,
                  const std::vector<int>& batch_axes) {
  const Storeless storeless = without_stores(trial.graph);
  const std::size_t output_count = trial.graph.outputs().size();
  std::set<std::size_t> states(storeless.targets.begin(), storeless.targets.end());
  for (std::size_t i = 0; i < batch_axes.size(); ++i) {
    if (batch_axes[i] < 0) states.insert(i);
  }
  const auto function = [&](Arguments& arguments) {
    std::vector<Tensor> inputs = arguments.values();
    for (std::size_t i = 0; i < batch_axes.size(); ++i) {
      if (batch_axes[i] >= 0) inputs[i] = marked(inputs[i], batch_axes[i], options.ranks->size());
    }
    std::vector<Tensor> outputs = import_graph(storeless.graph, inputs);
    for (std::size_t i = 0; i < storeless.targets.size(); ++i) {
      arguments.store(storeless.targets[i], outputs[output_count + i]);
    }
    outputs.resize(output_count);
    return outputs;
  };
  if (squeeze) {
    Arguments arguments(trial.inputs, states);
    options.memory_budget = least_budget(function, options, arguments);
  }
  auto step = compile(function, options);
  const auto run = [&] {
    Arguments arguments(trial.inputs, states);
    Results results;
    for (const Tensor& output : step(arguments)) results.push_back(to_array(output));
    for (const Tensor& input : arguments.values()) results.push_back(to_array(input));
    return results;
  };
  Results first = run();
  if (!std::ranges::equal(first, run(), {}, &ir::Array::bytes, &ir::Array::bytes)) {
    fail("two runs on the same inputs gave different bits");
  }
  return first;
}

}  // namespace

Tensor to_tensor(const ir::Array& array) {
  return from_bytes(array.bytes, array.type.dtype, array.type.shape);
}

ir::Array to_array(const Tensor& tensor) {
  ir::Array array = ir::Array::of({tensor.dtype(), tensor.shape()});
  tensor.copy_to(array.bytes.data(), tensor.numel(), tensor.dtype());
  return array;
}

Trial record(std::vector<Tensor> inputs, const std::vector<Tensor>& outputs) {
  Trial trial{.graph = capture(inputs, outputs)};
  for (const Tensor& input : inputs) trial.inputs.push_back(to_array(input));
  return trial;
}

Results run_interpreted(const Trial& trial) {
  std::vector<ir::Array> inputs = trial.inputs;
  Results results = ir::interpret(trial.graph, inputs);
  std::ranges::move(inputs, std::back_inserter(results));
  return results;
}

Device test_device() {
  return Device::parse(os::environment("GRADATIM_TEST_DEVICE").value_or("cpu"));
}

Results run_compiled(const Trial& trial, int threads, bool squeeze) {
  return run_twice(trial, {.threads = threads, .device = test_device()}, squeeze, {});
}

Results run_as_rank(const Trial& trial, const CompileOptions& options,
                    const std::vector<int>& batch_axes) {
  return run_twice(trial, options, /*squeeze=*/false, batch_axes);
}

}  // namespace gradatim::oracle
