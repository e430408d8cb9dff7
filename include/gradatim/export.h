// Exported steps: entry points over one shared state, which can be saved and loaded anywhere.
//
//   ExportedStep exported;
//   exported.add("train", train, x, y);
//   model.eval();
//   exported.add("predict", predict, x);
//   exported.save("model.gstep");
//
//   ExportedStep step = load("model.gstep");
//   Tensor loss = step.run("train", {x, y})[0];
#pragma once

#include <gradatim/compile.h>
#include <gradatim/signature.h>

namespace gradatim {

namespace detail {
class Bundle;
}

struct CheckpointOptions {
  // False leaves frozen parameters out, and loading then leaves them as they are.
  bool keep_frozen = true;
  // Text to store beside the state, such as the number of steps done, by file name.
  std::map<std::string, std::string> files;
};

class ExportedStep {
 public:
  // An empty one. Of the options, `threads`, `memory_budget`, `check_nan`, `profile`, `sharding`,
  // `ranks`, `precision` and `device` apply when it runs. A file keeps `precision` and
  // `memory_budget`.
  explicit ExportedStep(const CompileOptions& options = {});
  ExportedStep(ExportedStep&&) noexcept;
  ExportedStep& operator=(ExportedStep&&) noexcept;
  ~ExportedStep();

  // Records `function`, which may be a step, as the entry point's graph for arguments of these
  // shapes. It computes nothing and changes no state, and keeps the rules of `record_once`. The
  // arguments are tensors, or trees of tensors alone. From now on this shares the function's state.
  template <class Function, class... Args>
  void add(std::string_view entry, Function&& function, Args&&... args) {
    detail::InvocationOf<std::remove_reference_t<Function>, Args...> call(
        function, std::forward<Args>(args)...);
    add_call(entry, call);
  }

  // Names a Parameter or Buffer, or all those in a module along with its Tensor fields, whose
  // paths then follow `name`. They are saved even if no entry point uses them. Other state gets the
  // best name that is known for it.
  template <class Tree>
  void add_state(std::string_view name, Tree& tree) {
    add_tree(name, detail::any_tree(tree));
  }

  // With the state as it is now. A failure leaves what was at `path`.
  void save(const std::filesystem::path& path) const;

  // The state alone, in a new folder that appears whole or not at all. All ranks call these
  // together, each for its own part. Any number of ranks can load what any other saved. A load
  // that fails changes nothing.
  void save_checkpoint(const std::filesystem::path& folder,
                       const CheckpointOptions& options = {}) const;
  void load_checkpoint(const std::filesystem::path& folder);

  // Compiles on first use, runs, and makes the entry point's assignments. Inside another step it
  // becomes part of that one, and can be differentiated.
  std::vector<Tensor> run(std::string_view entry, std::vector<Tensor> arguments,
                          Site site = Site::current());
  // Runs the only entry point.
  template <std::convertible_to<Tensor>... Args>
  std::vector<Tensor> operator()(const Args&... args) {
    return run("", {Tensor(args)...});
  }

  // One for each graph. `prepare`, `ir` and `tradeoffs` take a position in this list.
  const std::vector<Signature>& signatures() const;
  // Compiles a graph, and computes nothing.
  Report prepare(std::size_t graph = 0);
  // As those of `Step`.
  std::string ir(std::string_view stage, std::size_t graph = 0);
  std::vector<Tradeoff> tradeoffs(std::size_t graph = 0);
  // The latest run, with the `profile` option.
  Profile profile() const;

  // Parameters, buffers and constants. Tied state appears once, and answers to each of its names.
  std::vector<TensorSpec> state() const;
  Tensor read_state(std::string_view name) const;
  void write_state(std::string_view name, const Input& value);
  // For `grad` and optimizers.
  std::vector<Parameter*> parameters();

 private:
  friend ExportedStep load(const std::filesystem::path& path, const CompileOptions& options);

  void add_call(std::string_view entry, detail::Invocation& invocation);
  void add_tree(std::string_view name, const detail::AnyTree& tree);

  std::unique_ptr<detail::Bundle> bundle_;
};

// Reads and checks all of a step file. Its state is its own, the random counter included.
// Unless `options` sets them, the precision and the memory budget are the file's.
ExportedStep load(const std::filesystem::path& path, const CompileOptions& options = {});

}  // namespace gradatim
