#include "arrays.hpp"

#include "core/fail.hpp"

// NumPy's own interface converts a small array several times faster than nanobind's, which goes through DLPack.
#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>

namespace gyre::python {
namespace {

using engine::failInput;

struct TypePair {
    DataType type;
    int number;
    /// NumPy has several numbers for some types, such as long and long long, so the kind and the size identify it.
    char kind;
};

constexpr TypePair kTypes[] = {
    {DataType::Float32, NPY_FLOAT32, 'f'}, {DataType::Int64, NPY_INT64, 'i'},   {DataType::Float64, NPY_FLOAT64, 'f'},
    {DataType::Float16, NPY_FLOAT16, 'f'}, {DataType::Bool, NPY_BOOL, 'b'},     {DataType::Int8, NPY_INT8, 'i'},
    {DataType::Int16, NPY_INT16, 'i'},     {DataType::Int32, NPY_INT32, 'i'},   {DataType::UInt8, NPY_UINT8, 'u'},
    {DataType::UInt16, NPY_UINT16, 'u'},   {DataType::UInt32, NPY_UINT32, 'u'}, {DataType::UInt64, NPY_UINT64, 'u'}};

int numberOf(DataType type) { return std::ranges::find(kTypes, type, &TypePair::type)->number; }

/// Undefined for a type that gyre lacks. Types from other packages reuse NumPy's kinds.
DataType typeOf(PyArrayObject* array) {
    if (PyArray_TYPE(array) >= NPY_USERDEF) return DataType::Undefined;
    const TypePair* const found = std::ranges::find_if(kTypes, [&](const TypePair& pair) {
        return pair.kind == PyArray_DESCR(array)->kind && std::cmp_equal(sizeOf(pair.type), PyArray_ITEMSIZE(array));
    });
    return found != std::end(kTypes) ? found->type : DataType::Undefined;
}

nb::object checked(PyObject* result) {
    if (result == nullptr) throw nb::python_error();
    return nb::steal(result);
}

/// Contiguous, aligned and in this machine's byte order.
nb::object plainArray(nb::handle value) {
    nb::object source = nb::borrow(value);
    if (!PyArray_Check(value.ptr()) && nb::hasattr(value, "__dlpack__")) {
        source = nb::module_::import_("numpy").attr("from_dlpack")(value);
    }
    constexpr int kPlain = NPY_ARRAY_IN_ARRAY | NPY_ARRAY_NOTSWAPPED;
    nb::object plain = checked(PyArray_CheckFromAny(source.ptr(), nullptr, 0, 0, kPlain, nullptr));
    auto* const array = reinterpret_cast<PyArrayObject*>(plain.ptr());
    if (PyArray_TYPE(array) < NPY_USERDEF) return plain;
    // The narrow types of ml_dtypes, such as bfloat16 and int4, become the wider types in which gyre holds them.
    for (const int wider : {NPY_UINT8, NPY_INT8, NPY_FLOAT32}) {
        if (PyArray_CanCastSafely(PyArray_TYPE(array), wider) != 0) return checked(PyArray_Cast(array, wider));
    }
    return plain;
}

void deleteTensor(PyObject* capsule) { delete static_cast<Tensor*>(PyCapsule_GetPointer(capsule, nullptr)); }

}  // namespace

void importNumpy() {
    if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

Tensor Arguments::tensor(nb::handle value, std::string_view kind, std::string_view name) {
    try {
        arrays_.push_back(plainArray(value));
    } catch (const nb::python_error& error) {
        if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
        failInput("the {} '{}' can't be read as an array: {}", kind, name, nb::str(error.value()).c_str());
    }
    auto* const array = reinterpret_cast<PyArrayObject*>(arrays_.back().ptr());
    const DataType type = typeOf(array);
    if (type == DataType::Undefined) {
        const nb::str elements(nb::handle(reinterpret_cast<PyObject*>(PyArray_DESCR(array))));
        failInput("the {} '{}' is a {} of {}, expected an array of real numbers or booleans", kind, name,
                  nb::type_name(value.type()).c_str(), elements.c_str());
    }
    Shape shape;
    for (int axis = 0; axis < PyArray_NDIM(array); ++axis) shape.push_back(PyArray_DIM(array, axis));
    return Tensor::wrap(type, shape, PyArray_DATA(array));
}

Array toArray(Tensor tensor) {
    if (tensor.type() == DataType::Undefined) return nb::borrow<Array>(nb::none());
    npy_intp sizes[Shape::kMaxRank] = {};
    std::ranges::copy(tensor.shape(), sizes);
    const nb::object array = checked(PyArray_SimpleNewFromData(static_cast<int>(tensor.shape().size()), sizes,
                                                               numberOf(tensor.type()), tensor.data()));
    auto kept = std::make_unique<Tensor>(std::move(tensor));
    nb::object owner = checked(PyCapsule_New(kept.get(), nullptr, deleteTensor));
    std::ignore = kept.release();
    if (PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), owner.release().ptr()) < 0) {
        throw nb::python_error();
    }
    return nb::borrow<Array>(array);
}

ElementType toElementType(DataType type) {
    if (type == DataType::Undefined) return nb::borrow<ElementType>(nb::none());
    return nb::steal<ElementType>(reinterpret_cast<PyObject*>(PyArray_DescrFromType(numberOf(type))));
}

}  // namespace gyre::python
