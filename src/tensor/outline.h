// A tree as text, for names and errors: the path of each leaf, and where two trees differ.
#pragma once

#include <gradatim/tree.h>

#include <optional>

namespace gradatim::detail {

class Outline final : private TreeWalker {
 public:
  // Paths begin with `root`.
  Outline(const AnyTree& tree, std::string root);

  struct Difference {
    std::string path;
    std::string mine;
    std::string theirs;
  };
  // The first, if there is any.
  std::optional<Difference> difference(const Outline& other) const;

  // One for each defined tensor that can be rebound, in order.
  const std::vector<std::string>& place_paths() const { return place_paths_; }
  // Each defined state, in order.
  using States = std::vector<std::pair<std::string, const State*>>;
  const States& states() const { return states_; }
  // Each defined tensor, in order.
  struct Field {
    std::string path;
    Tensor* place;
    // The innermost module around it, or null, and its path from there.
    Branch* module;
    std::string path_in_module;
  };
  const std::vector<Field>& tensors() const { return tensors_; }

 private:
  struct Entry {
    std::string path;
    std::string text;
    // Of a setting.
    std::string bytes;

    bool operator==(const Entry&) const = default;
  };

  void on_enter(std::string_view name) override;
  void on_enter(std::size_t position) override { on_enter(std::to_string(position)); }
  void on_leave() override { paths_.pop_back(); }
  void on_tensor(Tensor& x, bool is_own) override;
  void on_state(Parameter& parameter) override;
  void on_state(Buffer& buffer) override;
  void on_setting(std::string_view bytes) override;
  void on_opaque(const std::type_info& type) override { add(class_name(type)); }
  void on_branch(Branch& module) override;
  void add(std::string text) { entries_.push_back({paths_.back(), std::move(text)}); }

  std::vector<std::string> paths_;
  std::vector<Entry> entries_;
  std::vector<std::string> place_paths_;
  States states_;
  std::vector<Field> tensors_;
  Branch* module_ = nullptr;
  std::size_t module_path_size_ = 0;
};

}  // namespace gradatim::detail
