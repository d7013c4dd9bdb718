#include "core/packed_forms.hpp"

#include <utility>

namespace gyre::engine {
namespace {

thread_local std::vector<PackedWeightPtr>* recording = nullptr;

}  // namespace

FormRecorder::FormRecorder(std::vector<PackedWeightPtr>& forms) : outer_(std::exchange(recording, &forms)) {}

FormRecorder::~FormRecorder() { recording = outer_; }

bool FormRecorder::record(const PackedWeightPtr& form) {
    if (recording != nullptr) recording->push_back(form);
    return recording != nullptr;
}

}  // namespace gyre::engine
