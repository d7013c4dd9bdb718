#pragma once

#include "core/fail.hpp"

#include <stdexcept>

namespace gyre::python {

/// A fault on its way to Python, where it becomes the exception of its kind. It can be thrown without the GIL.
struct Error : std::runtime_error {
    Error(engine::Fault kind, const std::string& message) : std::runtime_error(message), fault(kind) {}

    engine::Fault fault;
};

}  // namespace gyre::python
