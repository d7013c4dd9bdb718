#pragma once

// The parts of the extension gyre._engine. It holds what needs C++; the classes that users see are in python/gyre.

#include <nanobind/nanobind.h>

namespace gyre::python {

namespace nb = nanobind;

void bindErrors(nb::module_& module);
void bindDescriptions(nb::module_& module);
void bindStream(nb::module_& module);
void bindNetwork(nb::module_& module);

}  // namespace gyre::python
