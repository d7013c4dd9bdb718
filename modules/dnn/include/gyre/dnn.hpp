#pragma once

// All of gyre.

#include <gyre/all_layers.hpp>
#include <gyre/blob.hpp>
#include <gyre/cancel_token.hpp>
#include <gyre/compat.hpp>
#include <gyre/cuda.hpp>
#include <gyre/decoding.hpp>
#include <gyre/error.hpp>
#include <gyre/layer.hpp>
#include <gyre/lstm_cell.hpp>
#include <gyre/model.hpp>
#include <gyre/model_info.hpp>
#include <gyre/net.hpp>
#include <gyre/stream.hpp>
#include <gyre/tensor.hpp>
#include <gyre/tensor_io.hpp>
#include <gyre/threads.hpp>
#include <gyre/version.hpp>
