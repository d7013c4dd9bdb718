#pragma once

// The parts of the extension gyre._engine. It holds what needs C++; the classes that users see are in python/gyre.

#include <nanobind/nanobind.h>

#include <string>

namespace gyre::python {

namespace nb = nanobind;

/// Paths come as bytes, since they needn't be UTF-8.
inline std::string toString(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

void bindErrors(nb::module_& module);
void bindDescriptions(nb::module_& module);
void bindStream(nb::module_& module);
void bindNetwork(nb::module_& module);

}  // namespace gyre::python
