#pragma once

#include <gradatim/module.h>

namespace gradatim::nn {

// Knows the path of the field that it is at, and tells each state its own for error messages.
class PathWalker : public detail::TreeWalker {
 protected:
  const std::string& path() const { return path_; }

  void start_at(std::string_view path) {
    path_ = path;
    lengths_.clear();
  }

  void on_enter(std::string_view name) override {
    lengths_.push_back(path_.size());
    if (!path_.empty() && !name.empty()) path_ += '.';
    path_ += name;
  }
  void on_enter(std::size_t position) override { on_enter(std::to_string(position)); }
  void on_leave() override {
    path_.resize(lengths_.back());
    lengths_.pop_back();
  }

  void on_state(Parameter& parameter) override { name(parameter); }
  void on_state(Buffer& buffer) override { name(buffer); }

 private:
  void name(const State& state) const {
    if (state.defined()) detail::name_state(state, path_);
  }

  std::string path_;
  std::vector<std::size_t> lengths_;
};

}  // namespace gradatim::nn
