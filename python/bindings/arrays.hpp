#pragma once

// NumPy's arrays as tensors, and back. Everything here needs the GIL.

#include <gyre/tensor.hpp>

#include "module.hpp"

#include <span>
#include <string_view>
#include <vector>

namespace gyre::python {

inline bool isAnything(PyObject* /*object*/) { return true; }

// These three are plain objects, with the names that the type stubs should give them.

struct ArrayLike : nb::object {
    NB_OBJECT_DEFAULT(ArrayLike, object, "numpy.typing.ArrayLike", isAnything)
};

struct Array : nb::object {
    NB_OBJECT_DEFAULT(Array, object, "numpy.typing.NDArray[typing.Any]", isAnything)
};

struct ElementType : nb::object {
    NB_OBJECT_DEFAULT(ElementType, object, "numpy.dtype[typing.Any] | None", isAnything)
};

void importNumpy();

/// The arguments of one call, as tensors. The tensors own nothing, so they may be copied and dropped without the GIL,
/// and are valid while this object lives.
class Arguments {
public:
    /// Shares the elements of a contiguous array, and copies any other. `value` may also have DLPack, or be anything
    /// that numpy.asarray takes. What can't be a tensor is an Input fault, which calls it the `kind` 'name'.
    Tensor tensor(nb::handle value, std::string_view kind, std::string_view name);

private:
    std::vector<nb::object> arrays_;
};

/// Shares the elements, and keeps them alive. Tensor() gives None.
Array toArray(Tensor tensor);

/// Undefined gives None.
ElementType toElementType(DataType type);

}  // namespace gyre::python
