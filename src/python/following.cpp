// What lets a captured step follow its Python cheaply: noticing that an object has changed, and
// reusing a program for a capture that differs only in its numbers.
#include "passes/simplify/lift_constants.h"
#include "python/trails.h"

namespace gradatim::python {
namespace {

// A hash that changes when an object comes to hold other objects.
class Fingerprint : public Mixer {
 public:
  explicit Fingerprint(PyObject* object) {
    PyTypeObject* const type = Py_TYPE(object);
    add(type);
    if (PyType_Check(object)) {
      add(reinterpret_cast<PyTypeObject*>(object)->tp_mro);
      add_items(reinterpret_cast<PyTypeObject*>(object)->tp_dict);
      return;
    }
    // A module has many of these, for its hooks.
    if (PyODict_CheckExact(object) && PyDict_GET_SIZE(object) == 0) return;
    // The collector's traversal leaves out keys that are strings.
    if (PyDict_Check(object)) add_items(object);
    if (!PyDict_CheckExact(object) && PyObject_IS_GC(object) != 0)
      type->tp_traverse(object, visit, this);
  }

 private:
  static int visit(PyObject* part, void* self) {
    static_cast<Fingerprint*>(self)->add(part);
    return 0;
  }

  void add_items(PyObject* dict) {
    if (dict == nullptr) return;
#if PY_VERSION_HEX < 0x030d0000
    // These versions count each dict's changes (PEP 509), which saves reading its items.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    add(reinterpret_cast<PyDictObject*>(dict)->ma_version_tag);
#pragma GCC diagnostic pop
#else
    PyObject* key = nullptr;
    PyObject* item = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &item) != 0;) {
      add(key);
      add(item);
    }
#endif
  }
};

class Fingerprints {
 public:
  // The positions of the objects that may have changed since the last call; at first, all.
  std::vector<std::size_t> update(const nb::list& objects) {
    std::vector<std::size_t> changed;
    values_.resize(objects.size());
    for (std::size_t i = 0; i < values_.size(); ++i) {
      // A step has run since the last call, so few of the objects are in the cache.
      constexpr std::size_t kAhead = 16;
      if (i + kAhead < values_.size())
        __builtin_prefetch(PyList_GET_ITEM(objects.ptr(), i + kAhead));
      const std::uint64_t now = Fingerprint(PyList_GET_ITEM(objects.ptr(), i)).value();
      if (std::exchange(values_[i], now) != now) changed.push_back(i);
    }
    return changed;
  }

 private:
  std::vector<std::uint64_t> values_;
};

using Constant = std::variant<std::int64_t, double>;

// A hash of all of the graph but its constants' values, and those.
std::pair<std::string, std::vector<Constant>> split_constants(const Graph& graph) {
  std::vector<Constant> values;
  const Hash rest = passes::hash_without_constants(*graph.step.graph, [&](const ir::Op& constant) {
    const ir::Attributes& attributes = constant.attributes;
    values.push_back(is_floating(attributes.dtype("dtype"))
                         ? Constant(attributes.real("value"))
                         : Constant(attributes.integer("value")));
  });
  return {rest.hex(), std::move(values)};
}

Graph lift_constants(const Graph& graph, const std::vector<bool>& is_lifted) {
  std::size_t next = 0;
  return Graph(passes::lift_constants(*graph.step.graph,
                                      [&](const ir::Op&) -> bool { return is_lifted.at(next++); }));
}

}  // namespace

void bind_following(nb::module_& module) {
  nb::class_<Fingerprints>(module, "Fingerprints")
      .def(nb::init<>())
      .def("update", &Fingerprints::update);
  module.def("split_constants", split_constants).def("lift_constants", lift_constants);
}

}  // namespace gradatim::python
