"""The hyperparameters of the self-tuning method. Those of the core are in `hyperparameters.h`.

A constant that belongs to a single formula is at the top of that formula's module.
`bench/ablation.py` measures the gain of each stage by disabling it here.

An adaptive basis model grows by adding hierarchical basis functions; its size is their number.
Lattices are fine local grids that are fitted to its residuals. Derived features are projections
onto the directions of the largest gradients. The defaults are empirical.
"""

from dataclasses import dataclass

from sgct._base.basis import Basis
from sgct._preprocessing.dimension import TransformType


@dataclass(frozen=True)
class TuningConfig:
    """Hyperparameters, in the order of the stages that use them."""

    # Splitting the rows.
    merges_duplicates: bool = True
    # Rows are dependent above this lag-1 autocorrelation of residuals. Ordered public tables have
    # 0.2 to 0.9, and shuffled tables that are then sorted by a column have less than 0.1.
    min_autocorrelation: float = 0.15

    considers_log_link: bool = True  # with link="auto"

    # The Gaussian process is fitted up to the first row count, adaptive bases from the second on.
    max_gaussian_process_rows: int = 300
    min_adaptive_basis_rows: int = 100

    # Selecting adaptive bases. The candidates suit smooth, rough and analytic targets.
    candidate_bases: tuple[tuple[TransformType, Basis], ...] = (
        ("warp", Basis.PARABOLA),
        ("skewed", Basis.TENT),
        ("padded", Basis.LEGENDRE),
    )
    growth_factor: float = 1.6  # of the size per step; all earlier steps cost less than the last
    min_log_evidence: float = 1.2  # of a new function; noise alone often reaches less
    max_failed_parentless_searches: int = 2  # for functions whose parents are not in the basis
    warmup_steps: int = 4  # before a candidate can be stopped; early losses predict little
    max_steps: int = 25
    # A candidate grows up to the larger of `min_size_limit` and `size_per_gain` times the fraction
    # of the loss that its last step removed. Beyond that, lattices gain more in the same time.
    min_size_limit: int = 600
    size_per_gain: float = 8_000
    unvalidated_size_limit: int = 1_000  # if the validation rows are too few to show a gain
    min_ensemble_weight: float = 0.2  # a smaller weight costs more time than it gains
    equal_weights_prior_rows: float = 60  # the strength of the shrinkage towards equal weights
    stacks_linear_model: bool = True
    max_linear_residual_variance: float = 0.01  # below it, a linear model is subtracted first
    # The t statistics of the validation gain at which a model gets the weights 0 and 1.
    significance_range: tuple[float, float] = (3.0, 4.5)

    # Derived features are tried if the gradients' effective rank is below this fraction of their
    # effective rank along the coordinate axes.
    max_rank_ratio: float = 0.86
    max_projected_features: int = 4  # more gained nothing on the benchmark tables

    # Residual models.
    fits_random_effects: bool = True
    lattice_count: int = 16  # for data within the sample, twice as many gain less than 1%
    max_lattice_axes: int = 28  # the cost per row is quadratic in this
    lattice_spacing: float = 3.0  # in distances to the eighth neighbor; 2 to 4 perform alike
    lattice_log_spacing_range: float = 1.2  # in both directions; no one spacing suits all rows
    lattice_ridge: float = 0.02  # times the noise-to-signal ratio among nearest neighbors
    lattice_vertices_per_row: float = 3.0  # keeping all would gain less than 1%
    min_neighbor_gain: float = 0.015  # of the loss, by nearest neighbors, to try lattices

    # The range limiter removes an excess of up to this many posterior standard deviations: for an
    # exact target, and for a noisy one, whose observed range already exceeds that of its mean.
    limiter_std_counts: tuple[float, float] = (2.0, 5.0)
