// State: tensors that change from step to step.
#pragma once

#include <gradatim/tensor.h>

namespace gradatim {

namespace detail {
struct Slot;
}

// A place that holds a tensor. Reading takes a snapshot, which later assignments leave alone.
// Inside a compiled step an assignment is an in-place store, made only if the step succeeds.
// Gradients do not flow through an assignment.
class State {
 public:
  State() = default;
  explicit State(const Input& initial);
  State(const State&) = delete;
  State(State&&) noexcept = default;
  // Takes over the other's place, and stores nothing.
  State& operator=(State&& other) noexcept;
  ~State();

  // Stores a value of the same shape and dtype.
  State& operator=(const Input& value);
  State& operator=(const State& other);

  // The current value: undefined if this state is.
  Tensor value() const;
  operator Tensor() const { return value(); }

  bool defined() const { return slot_ != nullptr; }
  DType dtype() const { return value().dtype(); }
  Shape shape() const { return value().shape(); }
  std::int64_t size(int axis, Site site = Site::current()) const {
    return value().size(axis, site);
  }
  const Tensor operator[](const detail::Subscripts& subscripts) const {
    return value()[subscripts];
  }

  // From now on this and `other` are two names for one place.
  void tie(const State& other, Site site = Site::current());
  // Equal for tied states and for no others, ever.
  std::uint64_t id() const;

 private:
  friend detail::Access;
  std::shared_ptr<detail::Slot> slot_;
};

// State that is not trained, such as a running mean or an optimizer's moments.
class Buffer : public State {
 public:
  using State::State;
  using State::operator=;
};

// State that is trained.
class Parameter : public State {
 public:
  Parameter() = default;
  explicit Parameter(const Input& initial);
  using State::operator=;

  // A frozen parameter gets no gradient.
  void freeze(bool frozen = true);
  bool frozen() const;
};

namespace detail {

// Tells errors what a module calls this state. The longest path given so far wins.
void name_state(const State& state, std::string_view path);
// For state that is kept for another, as an optimizer's is. In a step file the owner's name follows
// `path`, which must be a literal.
void name_state_for(const State& owner, const State& state, const char* path);

}  // namespace detail
}  // namespace gradatim
