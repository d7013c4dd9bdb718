// The loader of NVIDIA's libraries, which needs them but no GPU.

#include "cuda4dnn/runtime/dnn.hpp"
#include "cuda4dnn/runtime/libraries.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

#include <dlfcn.h>

#include <filesystem>

namespace gyre::test {
namespace {

namespace fs = std::filesystem;

TEST_CASE("A missing part of cuDNN is named on loading, and nothing is printed", "[cuda][loader]") {
    const Outcome loading = outcomeOf(cuda4dnn::Dnn::load);
    if (loading.message.find("it needs lib") != std::string::npos) return skip(loading.message);
    Dl_info front{};
    REQUIRE(dladdr(cuda4dnn::findSymbol(cuda4dnn::Library::Dnn, "cudnnGetVersion"), &front) != 0);

    const std::string missing = GENERATE("libcudnn_cnn.so.9", "libcudnn_engines_precompiled.so.9");
    const ScratchFolder folder;
    for (const fs::path& file : fs::directory_iterator(fs::absolute(front.dli_fname).parent_path())) {
        const std::string name = file.filename();
        if (name.starts_with("libcudnn") && name.ends_with(".so.9") && name != missing)
            fs::create_symlink(file, folder / name);
    }
    // A process loads cuDNN once. The test that is run here skips itself with the loader's message.
    const CommandResult result =
        runCommand("LD_LIBRARY_PATH='" + folder / "" + "':$LD_LIBRARY_PATH '" +
                   fs::read_symlink("/proc/self/exe").string() + "' 'The libraries have every function*'");
    CAPTURE(result.out);
    CHECK(result.out.find("the CUDA back end can't be used: it needs " + missing) != std::string::npos);
    CHECK(result.err == "");
}

}  // namespace
}  // namespace gyre::test
