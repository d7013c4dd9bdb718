#pragma once

// Plain versions of the functions of cuBLAS and cuDNN. They check their arguments by the libraries' manuals.

#include <cuda_runtime_api.h>

#include <string_view>

struct cudnnContext;  // NOLINT(readability-identifier-naming): cuDNN names it

namespace gyre::emulation {

/// Null for a function that has none.
void* findBlasStandIn(std::string_view name);
void* findDnnStandIn(std::string_view name);
void* findDnnRnnStandIn(std::string_view name);

/// Aborts once the libraries' exit handler has run, which their first use registers.
void expectLibrariesRunning();

cudaStream_t streamOf(const cudnnContext& handle);

/// Which convolutions cuDNN takes. Like the real one, it tells only when it is called.
enum class DnnSupport { Everything, AlwaysReadingResidual, LosingNaN, NoFusion, Nothing };

DnnSupport& dnnSupport();

/// What cuDNN makes of a recurrent layer. Only its standard algorithm exists.
enum class DnnRnnConduct { Declines, IsQuick, IsSlow, IsQuickAndWrong, IsQuickAndLosesNaN, FailsWhenCalled };

DnnRnnConduct& dnnRnnConduct();

}  // namespace gyre::emulation
