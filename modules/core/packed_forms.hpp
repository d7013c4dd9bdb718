#pragma once

#include "core/weight.hpp"

#include <memory>
#include <vector>

namespace gyre::engine {

using PackedWeightPtr = std::shared_ptr<const PackedWeight>;

/// While a recorder lives, it is told of every form that its thread asks of any Weight, whether new or cached. The
/// planner thus learns which forms a plan uses, and the plan owns them: see Weight::packed. Recorders may nest.
class FormRecorder {
public:
    /// Each form is appended to `forms`, once for each request.
    explicit FormRecorder(std::vector<PackedWeightPtr>& forms);
    FormRecorder(const FormRecorder&) = delete;
    FormRecorder& operator=(const FormRecorder&) = delete;
    ~FormRecorder();

    /// False if this thread has no recorder.
    static bool record(const PackedWeightPtr& form);

private:
    std::vector<PackedWeightPtr>* outer_;
};

}  // namespace gyre::engine
