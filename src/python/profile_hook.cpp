// The profiling hook behind `observer.py`. It sees every call of the thread, and so decides here
// which of them are the captured code's.
#include <unordered_map>

#include "python/trails.h"

namespace gradatim::python {
namespace {

enum class CodeRole : std::uint8_t {
  // It is always observed.
  user,
  // It is observed if its caller is, and so not while it works for the recorder.
  library,
  // It is not observed, though user code that it calls is.
  recorder,
  // It is not observed, and what it calls is as if its caller had.
  transparent,
  // Nothing under it is observed: eager mode too imports and warns only once.
  once,
};

// What is known of one code object.
struct Routine {
  CodeRole role;
  // The name of the parameter that may hold a module, or None.
  nb::object first;
  // Whether nothing under it is observed, though it is itself.
  bool mutes;
  // Whether the observer hears of each run, though nothing follows the code.
  bool is_reported;
};

class ProfileHook {
 public:
  // `observer` has the methods `describe`, `enter`, `leave` and `call_builtin`, and the attributes
  // `followers` and `retracer`.
  ProfileHook(nb::object observer, nb::type_object module_class)
      : observer_(std::move(observer)),
        module_class_(std::move(module_class)),
        followers_(nb::cast<nb::list>(observer_.attr("followers"))),
        retracer_(nb::cast<Retracer*>(observer_.attr("retracer"))) {}

  // Unlike `sys.setprofile`, which copies a frame's variables back and forth at each event.
  void install() { PyEval_SetProfile(on_native_event, nb::find(this).ptr()); }

  // Lets go of the observer, since the collector cannot see a cycle through this object.
  void close() {
    observer_.reset();
    retracer_ = nullptr;
    followers_ = nb::list();
    running_.clear();
    muted_ = nullptr;
  }

  // The error that has ended the observation, if any.
  nb::object take_fault() { return fault_ ? std::move(fault_) : nb::none(); }

  // For code that has saved the hook, and set it again with `sys.setprofile`.
  void operator()(nb::handle frame, std::string_view name, nb::handle argument) {
    if (!PyFrame_Check(frame.ptr())) throw nb::type_error("a frame is needed");
    const int event = name == "call"     ? PyTrace_CALL
                      : name == "return" ? PyTrace_RETURN
                      : name == "c_call" ? PyTrace_C_CALL
                                         : PyTrace_C_RETURN;
    if (!try_event(reinterpret_cast<PyFrameObject*>(frame.ptr()), event, argument))
      throw nb::python_error();
  }

 private:
  struct Running {
    nb::object frame;
    bool is_reported;
  };

  static int on_native_event(PyObject* self, PyFrameObject* frame, int event, PyObject* argument) {
    // The hook may be removed meanwhile.
    const nb::object held = nb::borrow(self);
    const nb::handle given = argument != nullptr ? argument : Py_None;
    return nb::inst_ptr<ProfileHook>(self)->try_event(frame, event, given) ? 0 : -1;
  }

  // As Python does, it removes a hook that has raised an error.
  bool try_event(PyFrameObject* frame, int event, nb::handle argument) {
    try {
      try {
        if (observer_) on_event(frame, event, argument);
        return true;
      } catch (const std::bad_alloc&) {
        PyErr_NoMemory();
        throw nb::python_error();
      }
    } catch (nb::python_error& error) {
      fault_ = nb::borrow(error.value());
      PyEval_SetProfile(nullptr, nullptr);
      error.restore();
      return false;
    }
  }

  void on_event(PyFrameObject* frame, int event, nb::handle argument) {
    if (event == PyTrace_CALL) {
      if (muted_ == nullptr) on_call(frame);
    } else if (is_top(frame)) {
      if (event == PyTrace_RETURN) leave(argument);
      if (event == PyTrace_C_CALL) call_builtin(argument);
    } else if (frame == muted_ && event == PyTrace_RETURN) {
      muted_ = nullptr;
    }
  }

  static nb::handle handle_of(PyFrameObject* frame) { return reinterpret_cast<PyObject*>(frame); }

  bool is_top(PyFrameObject* frame) const {
    return running_.empty() ? frame == nullptr : running_.back().frame.is(handle_of(frame));
  }

  const Routine& routine_of(PyFrameObject* frame) {
    nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    auto found = routines_.find(code.ptr());
    if (found == routines_.end()) {
      auto routine = nb::cast<Routine>(observer_.attr("describe")(handle_of(frame)));
      found = routines_.try_emplace(code.ptr(), std::move(routine)).first;
      codes_.push_back(std::move(code));
    }
    return found->second;
  }

  bool is_called_from_top(PyFrameObject* frame) {
    do {
      frame = PyFrame_GetBack(frame);
      // It is running, so the thread holds it too.
      Py_XDECREF(frame);
    } while (frame != nullptr && routine_of(frame).role == CodeRole::transparent);
    return is_top(frame);
  }

  void on_call(PyFrameObject* frame) {
    const Routine& routine = routine_of(frame);
    if (routine.role == CodeRole::once) muted_ = frame;
    if (routine.role != CodeRole::user &&
        (routine.role != CodeRole::library || !is_called_from_top(frame))) {
      return;
    }
    const nb::object module = module_in(frame, routine);
    const bool is_reported = routine.is_reported || !module.is_none() || !followers_.empty();
    running_.push_back({nb::borrow(handle_of(frame)), is_reported});
    if (routine.mutes) muted_ = frame;
    if (retracer_ != nullptr) retracer_->check(Event::call, Py_None, handle_of(frame));
    if (is_reported) observer_.attr("enter")(handle_of(frame), module, routine.is_reported);
  }

  nb::object module_in(PyFrameObject* frame, const Routine& routine) const {
    if (routine.first.is_none()) return nb::none();
    const nb::object variables = nb::steal(PyFrame_GetLocals(frame));
    if (!variables) throw nb::python_error();
    const nb::object first = variables.attr("get")(routine.first);
    auto* const wanted = reinterpret_cast<PyTypeObject*>(module_class_.ptr());
    return PyObject_TypeCheck(first.ptr(), wanted) != 0 ? first : nb::none();
  }

  void leave(nb::handle result) {
    const Running running = std::move(running_.back());
    running_.pop_back();
    muted_ = nullptr;
    if (retracer_ != nullptr) retracer_->check(Event::result, result, running.frame);
    if (running.is_reported) observer_.attr("leave")(result);
  }

  void call_builtin(nb::handle builtin) {
    if (retracer_ != nullptr) retracer_->check(Event::builtin, builtin, running_.back().frame);
    if (!followers_.empty()) observer_.attr("call_builtin")(builtin);
  }

  nb::object observer_;
  nb::type_object module_class_;
  nb::list followers_;
  // The observer keeps it alive.
  Retracer* retracer_;
  std::unordered_map<PyObject*, Routine> routines_;
  // So that no other code gets one of their addresses.
  std::vector<nb::object> codes_;
  std::vector<Running> running_;
  // The frame under which nothing is observed.
  PyFrameObject* muted_ = nullptr;
  nb::object fault_;
};

nb::object call_unobserved(const nb::callable& function, const nb::args& arguments) {
  PyThreadState* const thread = PyThreadState_Get();
  PyThreadState_EnterTracing(thread);
  const std::unique_ptr<PyThreadState, void (*)(PyThreadState*)> resume(thread,
                                                                        PyThreadState_LeaveTracing);
  nb::object result = nb::steal(PyObject_Call(function.ptr(), arguments.ptr(), nullptr));
  if (!result) throw nb::python_error();
  return result;
}

}  // namespace

void bind_profile_hook(nb::module_& module) {
  using namespace nb::literals;
  nb::enum_<CodeRole>(module, "Role")
      .value("user", CodeRole::user)
      .value("library", CodeRole::library)
      .value("recorder", CodeRole::recorder)
      .value("transparent", CodeRole::transparent)
      .value("once", CodeRole::once);
  nb::class_<Routine>(module, "Routine")
      .def(nb::init<CodeRole, nb::object, bool, bool>(), "role"_a, "first"_a.none(), "mutes"_a,
           "is_reported"_a);
  nb::class_<ProfileHook>(module, "ProfileHook")
      .def(nb::init<nb::object, nb::type_object>())
      .def("install", &ProfileHook::install)
      .def("close", &ProfileHook::close)
      .def("take_fault", &ProfileHook::take_fault)
      .def("__call__", &ProfileHook::operator(), "frame"_a, "event"_a, "argument"_a.none());
  module.def("call_unobserved", call_unobserved);
}

}  // namespace gradatim::python
