// Hashes of what Python code has at hand, by which a run shows that it goes as an earlier one did.
#include <unordered_map>
#include <unordered_set>

#include "base/hash.h"
#include "python/bindings.h"

namespace gradatim::python {
namespace {

// A value that leads to more new objects than this has no digest.
constexpr std::size_t kMaxObjects = 4096;

// A known object counts by its address, a string by its text, and a number only by its type. Any
// other object counts by its type and by what it holds. No Python runs.
class Digests {
 public:
  // The caller keeps both alive. The instances of the `opaque` classes are not looked into.
  Digests(const std::vector<std::uintptr_t>& known, const std::vector<nb::type_object>& opaque)
      : known_(known.begin(), known.end()) {
    for (const nb::type_object& type : opaque) opaque_.push_back(type.ptr());
  }

  // Of the value, and of the code and the variables of `frame` unless that is None. Other objects
  // that count by their addresses, such as classes, are put in `kept`.
  std::optional<std::uint64_t> of(nb::handle value, nb::handle frame, const nb::dict& kept) {
    Walk walk{.digests = *this, .kept = kept};
    walk.add(value.ptr());
    nb::object variables;
    if (!frame.is_none()) {
      if (!PyFrame_Check(frame.ptr())) throw nb::type_error("a frame or None is needed");
      auto* const running = reinterpret_cast<PyFrameObject*>(frame.ptr());
      walk.add(nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(running))).ptr());
      walk.add_address(nb::steal(PyFrame_GetGlobals(running)).ptr());
      variables = nb::steal(PyFrame_GetLocals(running));
      if (!variables) throw nb::python_error();
      // From Python 3.13 on it is a proxy.
      if (!PyDict_Check(variables.ptr())) variables = nb::handle(nb::dict().type())(variables);
      walk.add_items(variables.ptr());
    }
    if (!walk.finish()) return std::nullopt;
    return walk.hasher.finish().low;
  }

 private:
  struct Walk {
    const Digests& digests;
    const nb::dict& kept;
    Hasher hasher;
    // The new objects, in the order in which they were found.
    std::vector<PyObject*> found;
    std::unordered_map<PyObject*, std::size_t> positions;

    void add_address(PyObject* object) {
      hasher.add(static_cast<const void*>(object));
      if (!digests.known_.contains(address(object)))
        kept[nb::int_(address(object))] = nb::handle(object);
    }

    void add(PyObject* object) {
      if (object == nullptr) return;
      auto* const type = reinterpret_cast<PyObject*>(Py_TYPE(object));
      if (PyUnicode_CheckExact(object)) return hasher.add(PyObject_Hash(object));
      if (digests.known_.contains(address(object)) || PyType_Check(object) ||
          PyModule_Check(object) || PyCode_Check(object) || PyWeakref_Check(object)) {
        return add_address(object);
      }
      hasher.add(static_cast<const void*>(type));
      if (PyObject_IS_GC(object) == 0 || std::ranges::count(digests.opaque_, type) > 0) return;
      const auto [entry, is_new] = positions.try_emplace(object, found.size());
      if (is_new) found.push_back(object);
      hasher.add(entry->second);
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
      hasher.add(kMaxObjects);
      PyTypeObject* const type = Py_TYPE(object);
      if (PyFunction_Check(object)) {
        add_address(PyFunction_GetGlobals(object));
        for (const auto get : {PyFunction_GetCode, PyFunction_GetClosure, PyFunction_GetDefaults,
                               PyFunction_GetKwDefaults}) {
          add(get(object));
        }
      }
      // The collector's traversal leaves out keys that are strings, and so the names of attributes.
      if (PyDict_Check(object)) add_items(object);
      if (type->tp_dictoffset != 0) {
        const nb::object attributes = nb::steal(PyObject_GenericGetDict(object, nullptr));
        if (!attributes) throw nb::python_error();
        add(attributes.ptr());
      }
      if (PyCFunction_Check(object))
        hasher.add(static_cast<const void*>(reinterpret_cast<PyCFunctionObject*>(object)->m_ml));
      if (PyDict_CheckExact(object) || PyFunction_Check(object)) return;
      const auto visit = [](PyObject* part, void* self) {
        static_cast<Walk*>(self)->add(part);
        return 0;
      };
      type->tp_traverse(object, visit, this);
    }

    bool finish() {
      for (std::size_t i = 0; i < found.size() && found.size() <= kMaxObjects; ++i)
        look_inside(found[i]);
      return found.size() <= kMaxObjects;
    }
  };

  static std::uintptr_t address(PyObject* object) {
    return reinterpret_cast<std::uintptr_t>(object);
  }

  std::unordered_set<std::uintptr_t> known_;
  std::vector<PyObject*> opaque_;
};

}  // namespace

void bind_digests(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Digests>(module, "Digests")
      .def(nb::init<const std::vector<std::uintptr_t>&, const std::vector<nb::type_object>&>())
      .def("of", &Digests::of, "value"_a.none(), "frame"_a.none(), "kept"_a);
}

}  // namespace gradatim::python
