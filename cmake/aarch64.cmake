# A toolchain file: Debian's cross compiler for 64-bit Arm, the arm64 packages that scripts/test-arm unpacks into
# build-arm/sysroot, and QEMU to run the result.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)

get_filename_component(CMAKE_SYSROOT ${CMAKE_CURRENT_LIST_DIR}/../build-arm/sysroot ABSOLUTE)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)

# Unpacked packages lack the links that Debian's alternatives make to BLAS and LAPACK, which OpenCV loads.
set(gyre_arm_libraries ${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu)
set(gyre_arm_path ${gyre_arm_libraries}/blas:${gyre_arm_libraries}/lapack)
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-rpath-link=${gyre_arm_libraries}:${CMAKE_SYSROOT}/lib/aarch64-linux-gnu:${gyre_arm_path})

# The Neoverse N1 is Graviton 2's core, and has the dot products of bytes.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -cpu neoverse-n1 -L ${CMAKE_SYSROOT} -E LD_LIBRARY_PATH=${gyre_arm_path})
