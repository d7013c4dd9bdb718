# The library that users link, gyre::gyre, and its installed package.

get_property(gyre_modules GLOBAL PROPERTY GYRE_MODULES)
list(TRANSFORM gyre_modules REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE gyre_objects)
set(gyre_public_headers ${PROJECT_SOURCE_DIR}/modules/core/include ${PROJECT_SOURCE_DIR}/modules/dnn/include)
set(gyre_private_libraries opencv_imgproc protobuf::libprotobuf-lite fmt::fmt hwy::hwy PkgConfig::GYRE_OPENBLAS Threads::Threads)

function(gyre_add_library target kind)
  add_library(${target} ${kind} ${gyre_objects})
  add_library(gyre::${target} ALIAS ${target})
  target_compile_features(${target} INTERFACE cxx_std_17)
  target_include_directories(${target} INTERFACE
    "$<BUILD_INTERFACE:${gyre_public_headers}>" $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${target} PUBLIC opencv_core PRIVATE ${gyre_private_libraries})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME gyre LINKER_LANGUAGE CXX)
endfunction()

gyre_add_library(gyre SHARED)
gyre_add_library(gyre_static STATIC)
set_target_properties(gyre PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

include(CMakePackageConfigHelpers)
set(gyre_package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gyre)
configure_package_config_file(cmake/gyreConfig.cmake.in gyreConfig.cmake INSTALL_DESTINATION ${gyre_package_dir})
write_basic_package_version_file(gyreConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS gyre EXPORT gyreTargets)
install(EXPORT gyreTargets NAMESPACE gyre:: DESTINATION ${gyre_package_dir})
install(FILES ${PROJECT_BINARY_DIR}/gyreConfig.cmake ${PROJECT_BINARY_DIR}/gyreConfigVersion.cmake DESTINATION ${gyre_package_dir})
foreach(folder IN LISTS gyre_public_headers)
  install(DIRECTORY ${folder}/gyre TYPE INCLUDE)
endforeach()
