# write_doc_blocks(OUTPUT pages...): one source file of all the blocks that the pages fence as ```cpp.
#
# Each block stands alone. Its #include lines move to the top, and the rest becomes the body of a function in which the
# variables below exist. A block that has `int main(` goes into a namespace instead. Fence a fragment as ```c++ to leave
# it out.
function(write_doc_blocks output)
  set(includes "")
  foreach(header gyre/dnn.hpp opencv2/imgcodecs.hpp opencv2/videoio.hpp cstdio string vector)
    string(APPEND includes "#include <${header}>\n")
  endforeach()
  set(variables "gyre::Net net; cv::Mat image, frame, blob; cv::VideoCapture video;")
  set(code "")
  set(count 0)

  foreach(page IN LISTS ARGN)
    file(READ ${page} rest)
    set(passed "")
    while(TRUE)
      string(FIND "${rest}" "```cpp\n" fence)
      if(fence EQUAL -1)
        break()
      endif()
      math(EXPR start "${fence} + 7")
      string(SUBSTRING "${rest}" 0 ${start} before)
      string(SUBSTRING "${rest}" ${start} -1 rest)
      string(FIND "${rest}" "```" length)
      string(SUBSTRING "${rest}" 0 ${length} block)

      # So that a compiler's message points into the page.
      string(APPEND passed "${before}")
      string(REGEX REPLACE "[^\n]+" "" newlines "${passed}")
      string(LENGTH "${newlines}." line)

      string(REGEX MATCHALL "#include [^\n]*\n" own "${block}")
      string(APPEND includes ${own} "")
      string(REGEX REPLACE "#include [^\n]*" "" block "${block}")
      set(block "\n#line ${line} \"${page}\"\n${block}")
      math(EXPR count "${count} + 1")
      if(block MATCHES "int main\\(")
        string(APPEND code "namespace block${count} {${block}}\n")
      else()
        string(APPEND code "void block${count}() { ${variables} {${block}} }\n")
      endif()
    endwhile()
  endforeach()

  if(count EQUAL 0)
    message(FATAL_ERROR "no page has a C++ block: ${ARGN}")
  endif()
  file(WRITE ${output} "${includes}\n${code}")
endfunction()
