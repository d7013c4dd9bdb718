// The package's exceptions, and the two functions through which the engine throws and recognises faults.

#include "errors.hpp"

#include "module.hpp"

#include <array>
#include <cstring>
#include <new>

namespace gyre::engine {

void fail(Fault fault, const std::string& message) { throw python::Error(fault, message); }

CaughtFault caughtFault() {
    try {
        throw;
    } catch (const python::Error& error) {
        if (error.fault == Fault::Cancelled) throw;
        return {error.fault, error.what()};
    } catch (const std::bad_alloc&) {
        return {Fault::Resource, "out of memory"};
    } catch (const std::length_error&) {
        return {Fault::Resource, "out of memory"};
    }
}

}  // namespace gyre::engine

namespace gyre::python {
namespace {

/// The Python class of each engine::Fault, in its order. The module keeps them alive.
std::array<nb::handle, 5> errorClasses;

nb::handle addClass(nb::module_& module, const char* name, nb::handle bases, const char* doc) {
    const std::string fullName = std::string("gyre._engine.") + name;
    const nb::handle type = PyErr_NewExceptionWithDoc(fullName.c_str(), doc, bases.ptr(), nullptr);
    if (!type.is_valid()) throw nb::python_error();
    module.attr(name) = type;
    return type;
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
    try {
        std::rethrow_exception(thrown);
    } catch (const Error& error) {
        // A message may quote a path or a name that isn't UTF-8.
        const auto size = static_cast<Py_ssize_t>(std::strlen(error.what()));
        const nb::object message = nb::steal(PyUnicode_DecodeUTF8(error.what(), size, "backslashreplace"));
        PyErr_SetObject(errorClasses[static_cast<size_t>(error.fault)].ptr(), message.ptr());
    }
}

}  // namespace

void bindErrors(nb::module_& module) {
    const nb::handle base = addClass(module, "Error", PyExc_Exception, "The base of gyre's exceptions.");
    errorClasses = {
        addClass(module, "ModelError", base, "The model can't be read, or contradicts its specification."),
        addClass(module, "UnsupportedError", base, "The model or the request may be valid, but gyre can't run it."),
        addClass(module, "InputError", base, "An input or an argument is missing or doesn't fit the model."),
        addClass(module, "ResourceError", base, "There is too little memory, or a file can't be written."),
        addClass(module, "CancelledError", base, "A run was stopped by its CancelToken or its time limit.")};
    nb::register_exception_translator(translate);
}

}  // namespace gyre::python
