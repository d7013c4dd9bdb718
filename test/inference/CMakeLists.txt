# A program on modules/inference alone. It links every module but dnn, so it builds only while none of them needs OpenCV.
get_property(engine_modules GLOBAL PROPERTY GYRE_MODULES)
list(REMOVE_ITEM engine_modules gyre_dnn)

add_executable(test_without_opencv without_opencv.cpp)
gyre_set_options(test_without_opencv)
target_compile_options(test_without_opencv PRIVATE -O0)
target_link_libraries(test_without_opencv PRIVATE ${engine_modules} gyre_cuda4dnn)
if(GYRE_HAS_CUDA)
  target_link_libraries(test_without_opencv PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
endif()
add_test(NAME inference
  COMMAND test_without_opencv ${PROJECT_SOURCE_DIR}/data/text_lstm.onnx ${CMAKE_CURRENT_BINARY_DIR}/logits.npy)
