"""Where a Net can run. The numbers are those of cv2.dnn, which has no DNN_TARGET_CPU_INT8."""

from . import _engine

DNN_BACKEND_DEFAULT = 0
DNN_BACKEND_OPENCV = 3
DNN_BACKEND_CUDA = 5

DNN_TARGET_CPU = 0
DNN_TARGET_CUDA = 6
DNN_TARGET_CUDA_FP16 = 7
DNN_TARGET_CPU_FP16 = 10
DNN_TARGET_CPU_INT8 = 100

CPU_BACKENDS = (DNN_BACKEND_DEFAULT, DNN_BACKEND_OPENCV)
CPU_TARGETS = {
    DNN_TARGET_CPU: _engine.Precision.Float32,
    DNN_TARGET_CPU_FP16: _engine.Precision.Float16,
    DNN_TARGET_CPU_INT8: _engine.Precision.Int8,
}
CUDA_TARGETS = {DNN_TARGET_CUDA: _engine.Precision.Float32, DNN_TARGET_CUDA_FP16: _engine.Precision.Float16}


def getAvailableTargets(be: int) -> tuple[int, ...]:
    """The targets of a back end that can be used here. Asking about CUDA loads its driver and libraries."""
    if be == DNN_BACKEND_CUDA and _engine.hasGpu():
        return tuple(CUDA_TARGETS)
    return tuple(CPU_TARGETS) if be in CPU_BACKENDS else ()


def getAvailableBackends() -> list[tuple[int, int]]:
    """Each pair of a back end and a target that can be used here."""
    backends = (DNN_BACKEND_OPENCV, DNN_BACKEND_CUDA)
    return [(backend, target) for backend in backends for target in getAvailableTargets(backend)]
