#pragma once

namespace gyre::engine {

class Registry;

/// The internal operators into which the importer translates casts and quantisation of core/narrow_types.hpp.
void registerNarrowTypeOperators(Registry& registry);

}  // namespace gyre::engine
