// The switches that a recording consulted: the modes of modules, and which parameters were frozen.
#pragma once

#include "tensor/branch_access.h"

namespace gradatim::detail {

struct Slot;

// It keeps neither a module nor a parameter alive.
class Modes {
 public:
  struct OfModule {
    ModuleAnchor module;
    bool training, pure, checkpointed;

    bool operator==(const OfModule&) const = default;
  };

  void add(OfModule mode);
  void add(const std::shared_ptr<Slot>& parameter);

  // In order of use, with repeats.
  const std::vector<OfModule>& modules() const { return modules_; }

  // The present modes of the same modules and parameters.
  Modes current() const;
  // Gives each the mode that it had when it was first consulted.
  void apply() const;

 private:
  struct OfParameter {
    std::weak_ptr<Slot> slot;
    bool frozen;
  };

  std::vector<OfModule> modules_;
  std::vector<OfParameter> parameters_;
};

// While it lives, modules and parameters have these modes.
class ModeGuard {
 public:
  explicit ModeGuard(const Modes& modes) : outer_(modes.current()) { modes.apply(); }
  ModeGuard(const ModeGuard&) = delete;
  ModeGuard& operator=(const ModeGuard&) = delete;
  ~ModeGuard() { outer_.apply(); }

 private:
  Modes outer_;
};

}  // namespace gradatim::detail
