#include "python/trails.h"

#include <memory_resource>
#include <unordered_map>

namespace gradatim::python {
namespace {

constexpr std::size_t kMaxNewObjects = 4096;

std::uintptr_t address_of(PyObject* object) { return reinterpret_cast<std::uintptr_t>(object); }

}  // namespace

class Digests::Walk {
 public:
  Walk(const Digests& digests, nb::handle kept) : digests_(digests), kept_(kept) {}

  void add(PyObject* object) {
    if (object == nullptr) return;
    if (PyUnicode_CheckExact(object)) return mixer_.add(PyObject_Hash(object));
    if (digests_.known_.contains(address_of(object))) return mixer_.add(object);
    if (PyType_Check(object) || PyModule_Check(object) || PyCode_Check(object) ||
        PyWeakref_Check(object)) {
      return add_address(object);
    }
    auto* const type = reinterpret_cast<PyObject*>(Py_TYPE(object));
    mixer_.add(type);
    if (PyObject_IS_GC(object) == 0 || std::ranges::count(digests_.opaque_, type) > 0) return;
    const auto [entry, is_new] = positions_.try_emplace(object, found_.size());
    if (is_new) found_.push_back(object);
    mixer_.add(entry->second);
  }

  void add_frame(PyFrameObject* frame) {
    add(nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame))).ptr());
    add_address(nb::steal(PyFrame_GetGlobals(frame)).ptr());
    variables_ = nb::steal(PyFrame_GetLocals(frame));
    if (!variables_) throw nb::python_error();
    // From Python 3.13 on it is a proxy.
    if (!PyDict_Check(variables_.ptr())) variables_ = nb::dict().type()(variables_);
    add_items(variables_.ptr());
  }

  std::optional<std::uint64_t> finish(Event event) {
    for (std::size_t i = 0; i < found_.size(); ++i) {
      if (found_.size() > kMaxNewObjects) return std::nullopt;
      look_inside(found_[i]);
    }
    mixer_.add(static_cast<std::uint64_t>(event));
    return mixer_.value();
  }

 private:
  void add_address(PyObject* object) {
    mixer_.add(object);
    if (!kept_.is_none()) kept_[nb::int_(address_of(object))] = nb::handle(object);
  }

  void add_items(PyObject* dict) {
    PyObject* key = nullptr;
    PyObject* item = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &item) != 0;) {
      add(key);
      add(item);
    }
  }

  void look_inside(PyObject* object) {
    // It sets the parts of one object apart from those of the next.
    mixer_.add(kMaxNewObjects);
    PyTypeObject* const type = Py_TYPE(object);
    // The collector's traversal leaves out keys that are strings, and so the names of attributes.
    if (PyDict_Check(object)) add_items(object);
    if (PyDict_CheckExact(object)) return;
    if (type->tp_dictoffset != 0) {
      const nb::object attributes = nb::steal(PyObject_GenericGetDict(object, nullptr));
      if (!attributes) throw nb::python_error();
      add(attributes.ptr());
    }
    if (PyFunction_Check(object)) {
      add_address(PyFunction_GetGlobals(object));
      for (const auto get : {PyFunction_GetCode, PyFunction_GetClosure, PyFunction_GetDefaults,
                             PyFunction_GetKwDefaults}) {
        add(get(object));
      }
      return;
    }
    if (PyCFunction_Check(object)) mixer_.add(reinterpret_cast<PyCFunctionObject*>(object)->m_ml);
    const auto visit = [](PyObject* part, void* self) {
      static_cast<Walk*>(self)->add(part);
      return 0;
    };
    type->tp_traverse(object, visit, this);
  }

  const Digests& digests_;
  nb::handle kept_;
  nb::object variables_;
  Mixer mixer_;
  std::pmr::monotonic_buffer_resource memory_;
  // The new objects, in the order in which they were found.
  std::pmr::vector<PyObject*> found_{&memory_};
  std::pmr::unordered_map<PyObject*, std::size_t> positions_{&memory_};
};

Digests::Digests(const std::vector<std::uintptr_t>& known,
                 const std::vector<nb::type_object>& opaque)
    : known_(known.begin(), known.end()) {
  for (const nb::type_object& type : opaque) opaque_.push_back(type.ptr());
}

std::optional<Mark> Digests::mark(Event event, nb::handle value, nb::handle frame,
                                  nb::handle stores, nb::handle kept) const {
  Walk walk(*this, kept);
  walk.add(value.ptr());
  walk.add(stores.ptr());
  if (!frame.is_none()) {
    if (!PyFrame_Check(frame.ptr())) throw nb::type_error("a frame or None is needed");
    walk.add_frame(reinterpret_cast<PyFrameObject*>(frame.ptr()));
  }
  const std::optional<std::uint64_t> digest = walk.finish(event);
  if (!digest) return std::nullopt;
  return Mark{*digest, !frame.is_none(), !stores.is_none()};
}

void Retracer::check(Event event, nb::handle value, nb::handle frame) {
  if (position_ < trail_.size()) {
    const Mark& wanted = trail_[position_++];
    const nb::object stores = wanted.has_stores ? nb::find(this).attr("stores")() : nb::none();
    const std::optional<Mark> found = digests_->mark(
        event, value, wanted.has_variables ? frame : nb::handle(Py_None), stores, Py_None);
    if (found && found->digest == wanted.digest) return;
  }
  nb::find(this).attr("leave_trail")();
}

void bind_trails(nb::module_& module) {
  using namespace nb::literals;
  nb::enum_<Event>(module, "Event")
      .value("call", Event::call)
      .value("result", Event::result)
      .value("builtin", Event::builtin)
      .value("root", Event::root)
      .value("whole", Event::whole)
      .value("flag", Event::flag);
  const nb::class_<Mark> mark(module, "Mark");
  nb::class_<Digests>(module, "Digests")
      .def(nb::init<const std::vector<std::uintptr_t>&, const std::vector<nb::type_object>&>())
      .def("mark", &Digests::mark, "event"_a, "value"_a.none(), "frame"_a.none(), "stores"_a.none(),
           "kept"_a);
  nb::class_<Retracer>(module, "Retracer")
      .def(nb::init<const Digests&, std::vector<Mark>>(), nb::keep_alive<1, 2>())
      .def("check", &Retracer::check, "event"_a, "value"_a.none(), "frame"_a.none());
}

}  // namespace gradatim::python
