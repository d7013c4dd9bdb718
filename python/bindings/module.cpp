#include "module.hpp"

#include <gyre/version.hpp>

#include "arrays.hpp"
#include "running.hpp"

NB_MODULE(_engine, module) {
    using namespace gyre::python;
    // A Net that a daemon thread or a global still holds at exit is no leak.
    nb::set_leak_warnings(false);
    module.attr("version") = GYRE_VERSION;
    importNumpy();
    rememberMainThread();
    bindErrors(module);
    bindDescriptions(module);
    bindStream(module);
    bindNetwork(module);
}
