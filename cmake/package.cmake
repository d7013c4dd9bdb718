# What is installed, and how it is found: by find_package, by pkg-config, and as a .deb from `cpack`.

foreach(folder IN LISTS gyre_public_headers)
  install(DIRECTORY ${folder}/gyre TYPE INCLUDE)
endforeach()
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC RENAME copyright)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md TYPE DOC OPTIONAL)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/samples/embed TYPE DOC)

# find_package. Each library has an export set of its own, since only the static one passes on its dependencies.
include(CMakePackageConfigHelpers)
set(gyre_package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gyre)
foreach(library gyre gyre_static)
  install(TARGETS ${library} EXPORT ${library}Targets)
  install(EXPORT ${library}Targets NAMESPACE gyre:: DESTINATION ${gyre_package_dir})
endforeach()
configure_package_config_file(cmake/gyreConfig.cmake.in gyreConfig.cmake INSTALL_DESTINATION ${gyre_package_dir})
write_basic_package_version_file(gyreConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/gyreConfig.cmake ${PROJECT_BINARY_DIR}/gyreConfigVersion.cmake
  DESTINATION ${gyre_package_dir})

# pkg-config. The paths start from the file's own place, so the prefix may move. OpenCV is spelled out, because not
# every build of it has a .pc file, and those that do link all its modules.
function(gyre_install_pc_file)
  file(RELATIVE_PATH pc_to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  list(TRANSFORM OpenCV_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE opencv_flags)
  get_target_property(opencv_library opencv_core LOCATION)
  cmake_path(GET opencv_library PARENT_PATH opencv_folder)
  list(TRANSFORM gyre_private_opencv PREPEND -l OUTPUT_VARIABLE private_flags)
  list(APPEND private_flags -lprotobuf-lite -lfmt -lhwy -pthread)
  if(GYRE_HAS_CUDA)
    list(APPEND private_flags -L${CUDAToolkit_LIBRARY_DIR} -lcudart_static -ldl -lrt)
  endif()
  list(JOIN opencv_flags " " opencv_flags)
  list(JOIN private_flags " " private_flags)
  configure_file(cmake/gyre.pc.in gyre.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/gyre.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
gyre_install_pc_file()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The gyre project")
  set(CPACK_PACKAGE_DESCRIPTION
    "The libraries and their headers, the gyre command, and the sample programs\nwith their default models.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION devel)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  # The headers include OpenCV's, whose CMake package is in libopencv-dev. The others are for the static library.
  set(CPACK_DEBIAN_PACKAGE_DEPENDS libopencv-dev)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libfmt-dev, libhwy-dev, libprotobuf-dev")
  if(GYRE_HAS_CUDA AND NOT GYRE_CUDA_COMMON_GPUS)
    set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_BINARY_DIR}/cpack_notice.cmake)
    file(WRITE ${CPACK_PROJECT_CONFIG_FILE} "message(STATUS \"gyre: the CUDA kernels are for ${CMAKE_CUDA_ARCHITECTURES}. "
      "For a package that others will use, configure with -DGYRE_CUDA_COMMON_GPUS=ON\")\n")
  endif()
  include(CPack)
endif()
