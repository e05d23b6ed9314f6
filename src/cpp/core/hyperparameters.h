// The constants of the adaptive basis selection in the core. Those of the surrounding stages are in
// the Python package's `TuningConfig`. Variances refer to a standardized target.
#pragma once

#include <array>

#include "core/vector.h"

namespace sgct::hyperparameters {

// A normal distribution for one weight of the linear model of the log prior variances (prior.h).
struct Hyperprior {
  double mean, precision;
};
// The hyperpriors of the shared weights: the intercept, then the weights per dimension used, per
// dimension at level 2 or above, and per level above 2. With these means, a function has about a
// third of its parent's variance. The precisions are low, because the weights of smooth and rough
// targets differ by several units.
constexpr std::array<Hyperprior, 4> kSharedHyperpriors{
    {{-1, 0.1}, {-1.5, 0.5}, {-1, 0.5}, {-1, 1}}};
// The precisions of one dimension's deviations from the last three shared weights. The third is
// higher, because that weight is multiplied by the level.
constexpr std::array<double, 3> kDimensionPrecisions{1, 1, 3};
// The precisions of the offsets of a subspace and of a function around their inherited values.
constexpr double kSubspacePrecision = 2, kFunctionPrecision = 1;
// The fraction of its parents' mean offset that a subspace inherits. At 1, one spuriously large
// offset would promote all descendants of that subspace.
constexpr double kInheritanceFactor = 0.7;
// The prior variance of the constant function, which is thus almost unregularized.
constexpr double kConstantVariance = 10;
// The Newton steps per posterior, and the largest change of a log variance in one step. After a
// larger change, the fixed posterior would no longer approximate the evidence.
constexpr int kNewtonStepCount = 4;
constexpr double kMaxNewtonStep = 2;

// A candidate is scored at these multiples of its prior variance. A multiple m has the log evidence
// penalty log(m)^2 / kMultiplierPenaltyScale, as under a log-normal hyperprior of variance about 1.
constexpr std::array<double, 4> kVarianceMultipliers{1, 3, 10, 50};
constexpr double kMultiplierPenaltyScale = 1.96;
// The weight of the gain that is expected under the prior, relative to the measured gain. It admits
// the children of important functions before their signal is measurable.
constexpr double kExpectedGainWeight = 0.25;
// The log evidence gain below which a candidate does not justify the cost of another equation.
constexpr double kMinScore = 0.05;
// The log variance bonus of an existing subspace over a new one, which adds a term to predictions.
constexpr double kExistingSubspaceBonus = 2;
// A search evaluates every function of a subspace, so this limit bounds its time and memory.
constexpr Index kMaxSubspaceSize = Index{1} << 14;

// Below this noise variance, rounding errors in the normal equations would be fitted as signal.
constexpr double kMinNoiseVariance = 1e-12;
// This many leading functions always use double precision, because they carry most of the signal
// and have almost no ridge.
constexpr Index kFloat64FunctionCount = 150;
// For losses other than squared error, rows whose weight is below this fraction of the mean are
// systematically subsampled for the Gram matrix. That changes the iterates, not the fixed point.
constexpr double kSubsamplingWeight = 0.5;

}  // namespace sgct::hyperparameters
