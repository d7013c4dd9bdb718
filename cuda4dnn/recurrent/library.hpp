#pragma once

#include "cuda4dnn/recurrent/node.hpp"

namespace gyre::cuda4dnn::recurrent {

/// `own`, unless cuDNN has the layer's options and, in a trial on random inputs, gives the same results sooner.
NodePtr quickerOfLibraryAnd(const std::shared_ptr<RecurrentNode>& own, const Work& work, const Site& site);

}  // namespace gyre::cuda4dnn::recurrent
