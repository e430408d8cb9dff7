// A module's tensors by name, out and in.
#include "nn/state_dict.h"

#include <gradatim/compiler.h>
#include <gradatim/module_support.h>

#include "nn/path_walker.h"
#include "nn/require.h"
#include "nn/widen.h"

namespace gradatim::nn {
namespace {

// A state with all its names, or a Tensor field.
struct Place {
  std::vector<std::string> names;
  State* state = nullptr;
  Tensor* field = nullptr;

  Tensor value() const { return state != nullptr ? state->value() : *field; }
};

class PlaceFinder final : private PathWalker {
 public:
  static std::vector<Place> find(ModuleBase& module) {
    detail::audit(module);
    PlaceFinder finder;
    finder.walk(module);
    return std::move(finder.places_);
  }

 private:
  void on_state(Parameter& parameter) override { add(parameter); }
  void on_state(Buffer& buffer) override { add(buffer); }
  void on_tensor(Tensor& x, bool /*is_own*/) override {
    if (x.defined()) places_.push_back({.names = {new_name()}, .field = &x});
  }

  void add(auto& state) {
    PathWalker::on_state(state);
    if (!state.defined()) return;
    const auto [position, is_new] = positions_.try_emplace(state.id(), places_.size());
    if (is_new) places_.push_back({.state = &state});
    places_[position->second].names.push_back(new_name());
  }

  std::string new_name() {
    require(taken_.insert(path()).second, "two of the module's tensors are called '", path(),
            "'; give each a name of its own in fields()");
    return path();
  }

  std::vector<Place> places_;
  std::map<std::uint64_t, std::size_t> positions_;
  std::set<std::string> taken_;
};

// `given`, in the dtype of the place that is to hold it.
Tensor fitted(const Tensor& given, const Tensor& held, const std::string& name) {
  const bool converts =
      given.dtype() == held.dtype() || (is_floating(given.dtype()) && is_floating(held.dtype()));
  require(converts && given.shape() == held.shape(), "cannot load '", name, "': it is ",
          to_string(given.dtype()), given.shape(), ", and the module's is ",
          to_string(held.dtype()), held.shape(),
          "; make the module with the sizes that were saved");
  return in_dtype(given, held.dtype());
}

std::string some_of(const std::vector<std::string>& names) {
  constexpr std::size_t kShown = 4;
  std::string text = names.empty() ? "none" : "";
  for (std::size_t i = 0; i < std::min(names.size(), kShown); ++i)
    text += (i > 0 ? ", '" : "'") + names[i] + "'";
  return names.size() > kShown ? text + " and " + std::to_string(names.size() - kShown) + " more"
                               : text;
}

}  // namespace

StateDict ModuleBase::state_dict() {
  StateDict tensors;
  for (const Place& place : PlaceFinder::find(*this)) {
    for (const std::string& name : place.names) tensors[name] = place.value();
  }
  return tensors;
}

UnmatchedNames ModuleBase::load_state_dict(const StateDict& tensors, const LoadOptions& options) {
  return load_tensors(*this, tensors, options, {});
}

UnmatchedNames load_tensors(ModuleBase& module, const StateDict& tensors,
                            const LoadOptions& options, const std::set<std::string>& may_lack) {
  StateDict unused;
  for (const auto& [name, x] : tensors) {
    if (name.starts_with(options.prefix)) unused.emplace(name, x);
  }
  const std::vector<Place> places = PlaceFinder::find(module);
  std::vector<std::pair<const Place*, Tensor>> loads;
  UnmatchedNames unmatched;
  for (const Place& place : places) {
    Tensor value;
    for (const std::string& name : place.names) {
      const auto found = unused.extract(options.prefix + name);
      if (found.empty()) continue;
      const Tensor x = fitted(found.mapped(), place.value(), found.key());
      if (value.defined()) {
        const Tensor are_nan = isnan(x) & isnan(value);
        check(are_nan | (x == value),
              "the module ties '" + name + "' to another name, and the two values to load differ");
      }
      value = x;
    }
    const std::string& name = place.names.front();
    if (value.defined()) {
      require(place.state != nullptr || !compiler::is_compiling(), "a step cannot assign to '",
              name,
              "', which is a Tensor field; make it a Buffer, or copy the module outside the step");
      loads.emplace_back(&place, value);
    } else if (place.state != nullptr && !may_lack.contains(name)) {
      unmatched.missing.push_back(options.prefix + name);
    }
  }
  for (const auto& [name, x] : unused) unmatched.unexpected.push_back(name);
  const bool matches = unmatched.missing.empty() && unmatched.unexpected.empty();
  require(
      matches || (!options.strict && !loads.empty()),
      "the names to load are not the module's. Missing: ", some_of(unmatched.missing),
      ". Unexpected: ", some_of(unmatched.unexpected),
      ". Build the module as the one that was saved, with any adapters; or to load a part of it, "
      "set .prefix or .strict = false");

  for (const auto& [place, value] : loads) {
    if (place->state != nullptr) {
      *place->state = value;
    } else {
      *place->field = value;
      // A step that was recorded once has captured the old value.
      detail::record_steps_anew();
    }
  }
  return unmatched;
}

}  // namespace gradatim::nn
