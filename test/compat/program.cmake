# cv::dnn is the peer here, and is linked nowhere else.
target_link_libraries(${program} PRIVATE opencv_dnn)
