#pragma once

// A machine may lack the driver, and cuBLAS and cuDNN take hundreds of megabytes. So they aren't linked, but opened
// with the first GPU.

namespace gyre::cuda4dnn {

enum class Library { Driver, Blas, Dnn };

/// Opens the library on first use. If it, one of its parts or the function is missing, that is an Unsupported fault.
void* findSymbol(Library library, const char* name);

}  // namespace gyre::cuda4dnn

/// Declares a member that points to the library's function of that name.
#define GYRE_LIBRARY_FUNCTION(library, name) \
    decltype(&::name) name = reinterpret_cast<decltype(&::name)>(findSymbol(Library::library, #name))
