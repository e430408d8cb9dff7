#include "tensor/outline.h"

#include <algorithm>

#include "tensor/primitives.h"

namespace gradatim::detail {
namespace {

std::string type_name(const Tensor& x) { return x.defined() ? describe(x) : "undefined"; }

}  // namespace

Outline::Outline(const AnyTree& tree, std::string root) : paths_{std::move(root)} { tree(*this); }

std::optional<Outline::Difference> Outline::difference(const Outline& other) const {
  const auto [mine, theirs] = std::ranges::mismatch(entries_, other.entries_);
  const bool has_ended = mine == entries_.end();
  if (has_ended && theirs == other.entries_.end()) return std::nullopt;
  if (has_ended) return Difference{theirs->path, "missing", theirs->text};
  if (theirs == other.entries_.end() || theirs->path != mine->path) {
    return Difference{mine->path, mine->text, "missing"};
  }
  return Difference{mine->path, mine->text, mine->text == theirs->text ? "another" : theirs->text};
}

void Outline::on_enter(std::string_view name) {
  paths_.push_back(paths_.back() + (paths_.back().empty() || name.empty() ? "" : ".") +
                   std::string(name));
}

void Outline::on_tensor(Tensor& x, bool is_own) {
  add(type_name(x));
  if (!x.defined()) return;
  const std::string& path = paths_.back();
  if (is_own) place_paths_.push_back(path);
  std::string rest = path.substr(module_path_size_);
  if (rest.starts_with('.')) rest.erase(0, 1);
  tensors_.push_back({path, &x, module_, std::move(rest)});
}

void Outline::on_state(Parameter& parameter) {
  add((parameter.defined() && parameter.frozen() ? "a frozen " : "") + type_name(parameter));
  if (parameter.defined()) states_.emplace_back(paths_.back(), &parameter);
}

void Outline::on_state(Buffer& buffer) {
  add(type_name(buffer));
  if (buffer.defined()) states_.emplace_back(paths_.back(), &buffer);
}

void Outline::on_setting(std::string_view bytes) {
  entries_.push_back({paths_.back(), "one setting or size", std::string(bytes)});
}

void Outline::on_branch(Branch& module) {
  add(std::string("a ") + (module.is_checkpointed() ? "checkpointed " : "") +
      (module.is_pure() ? "pure " : "") + class_name(typeid(module)) +
      (module.training() ? "" : " in eval mode"));
  Branch* const outer = std::exchange(module_, &module);
  const std::size_t outer_path_size = std::exchange(module_path_size_, paths_.back().size());
  TreeWalker::on_branch(module);
  module_ = outer;
  module_path_size_ = outer_path_size;
}

}  // namespace gradatim::detail
