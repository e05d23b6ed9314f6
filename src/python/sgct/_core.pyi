"""The interface of the extension modules, which is the same for all instruction sets.

The full contracts are in the headers under `src/cpp/core/`. B denotes the design matrix, W the row
weights and y the targets. A position is a function's index in the concatenation of all terms.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sgct._base.backend import ExecutionOptions, Floats, Integers, RowBatch
from sgct._base.basis import Term
from sgct._base.transforms import FeatureTransform

# (transform_index, basis, level) for each axis
type _TermTuples = list[tuple[int, int, int]]
# (basis, max_level, category_count), where category_count is 0 for a numeric dimension
type _DimensionSpec = tuple[int, int, int]
# (term, index in the term, prior_variance, orthogonal_fraction, score)
type _Candidate = tuple[_TermTuples, int, float, float, float]
# (columns, scales, shifts, categorical_columns)
type _Lattice = tuple[Sequence[int], Sequence[float], Sequence[float], Sequence[int]]
type _VertexKeys = NDArray[np.uint32]

def get_instruction_sets() -> list[str]:
    """Return the instruction sets that this build and processor support, slowest first."""

def compute_column_ranges(rows: RowBatch, options: ExecutionOptions, /) -> tuple[Floats, Floats]:
    """Return the minima and maxima of `rows.X` without missing values, each (columns,)."""

def evaluate_axis(
    transforms: Sequence[FeatureTransform], term: Term, rows: RowBatch, /
) -> tuple[Integers, Floats]:
    """Return a one-axis term's first active function (rows,) and active values (1 or 2, rows)."""

def assemble_normal_equations(
    transforms: Sequence[FeatureTransform],
    terms: Sequence[Term],
    positions: Integers,
    first_new: int,
    first_float32: int,
    rows: RowBatch,
    options: ExecutionOptions,
    /,
) -> tuple[Floats, Floats]:
    """Return the rows `first_new:` of the packed lower triangle of B'WB and of B'Wy, both 1-D."""

def unpack_gram(gram: Floats, size: int, /) -> Floats:
    """Expand the packed lower triangle `gram` to a symmetric (size, size) matrix."""

def compute_function_sums(
    transforms: Sequence[FeatureTransform],
    terms: Sequence[Term],
    use_support: bool,
    rows: RowBatch,
    options: ExecutionOptions,
    /,
) -> Floats:
    """Return (functions, 2): B'Wy, then diag(B'WB), or each support's weight if `use_support`."""

class RidgeFactor:
    """The Cholesky factorization of A = B'WB + diag(ridges)."""

    def __init__(self, gram: Floats, ridges: Floats, options: ExecutionOptions, /) -> None:
        """Factorize the packed lower triangle `gram` plus the diagonal `ridges` (functions,)."""

    @property
    def ridges(self) -> Floats:
        """The effective ridges (functions,), increased if rounding made A indefinite."""

    def solve(self, rhs: Floats, options: ExecutionOptions, /) -> Floats:
        """Solve A x = `rhs` for x (functions,), with the minimum norm if A is singular."""

    def correlate_samples(self, normal_samples: Floats, options: ExecutionOptions, /) -> Floats:
        """Give standard normal samples (samples, functions) the covariance A^-1."""

    def compute_degrees_of_freedom(self, options: ExecutionOptions, /) -> Floats:
        """Return the effective degrees of freedom 1 - ridges * diag(A^-1), (functions,)."""

class Expansion:
    """A linear combination of tensor-product functions."""

    def __init__(
        self,
        transforms: Sequence[FeatureTransform],
        terms: Sequence[Term],
        positions: Integers,
        coefficients: Floats,
        /,
    ) -> None:
        """Store `coefficients` for the functions at `positions`, both (functions,)."""

    def predict(self, rows: RowBatch, options: ExecutionOptions, /) -> Floats:
        """Return the values (rows,)."""

    def predict_with_jacobian(
        self, rows: RowBatch, options: ExecutionOptions, /
    ) -> tuple[Floats, Floats]:
        """Return the values (rows,) and their derivatives (rows, columns)."""

class ComponentGrids:
    """The component grids of a combination scheme, whose 1-D arrays are concatenated."""

    def __init__(self, transforms: Sequence[FeatureTransform], terms: Sequence[Term], /) -> None:
        """Create one grid for each of the nodal `terms`."""

    @property
    def offsets(self) -> list[int]:
        """The offset of each grid's moments, then their total size: grids + 1 entries."""

    @property
    def byte_count(self) -> float:
        """The estimated memory of the moments and of the largest band matrix."""

    def compute_moments(self, rows: RowBatch, options: ExecutionOptions, /) -> Floats:
        """Return the per-cell normal equations (offsets[-1],), which are additive over chunks."""

    def solve(
        self,
        moments: Floats,
        use_gradient_penalty: bool,
        ridge: float,
        with_leverages: bool,
        options: ExecutionOptions,
        /,
    ) -> tuple[Floats, Floats]:
        """Return the coefficients (functions,) and the leverage table (offsets[-1],) or (0,)."""

    def predict(
        self, rows: RowBatch, coefficients: Floats, leverages: Floats, options: ExecutionOptions, /
    ) -> Floats:
        """Return the predictions (grids, rows), leave-one-out unless `leverages` is empty."""

    def compute_value_products(
        self, rows: RowBatch, coefficients: Floats, leverages: Floats, options: ExecutionOptions, /
    ) -> Floats:
        """Return the weighted dot products of the predictions and y, (grids + 1, grids + 1)."""

    def compute_gradient_products(
        self, coefficients: Floats, options: ExecutionOptions, /
    ) -> Floats:
        """Return the integrals of the dot products of the grids' gradients, (grids, grids)."""

def compute_dot_products(a: Floats, b: Floats, options: ExecutionOptions, /) -> Floats:
    """Return `a @ b.T`, (len(a), len(b)), with a result independent of the thread count."""

class AdaptiveBasisSolver:
    """Bayesian ridge regression on a growing set of hierarchical functions."""

    def __init__(
        self,
        transforms: Sequence[FeatureTransform],
        dimensions: Sequence[_DimensionSpec],
        relevance: Floats,
        initial_level: int,
        max_functions: int,
        rows: RowBatch,
        options: ExecutionOptions,
        /,
    ) -> None:
        """Copy `rows`, and add the initial functions where `relevance` (dimensions,) is >= 0."""

    @property
    def size(self) -> int:
        """The number of selected functions."""

    @property
    def noise_variance(self) -> float:
        """The fixed or estimated noise variance, times the inflation factor."""

    @property
    def first_float32(self) -> int:
        """The index of the first function whose equation may use single precision."""

    @property
    def training_error(self) -> float:
        """The weighted mean squared residual of the active rows at the last solve."""

    def set_row_count(self, row_count: int, /) -> None:
        """Make the first `row_count` rows the active (fitted) ones. It must not decrease."""

    def set_noise(self, fixed_variance: float, inflation: float, /) -> None:
        """Use `inflation` times `fixed_variance`, or times the estimated variance if that is 0."""

    def reweight(self, residuals: Floats, weights: Floats, options: ExecutionOptions, /) -> None:
        """Set the working `residuals` and `weights` of the next solve, both (active rows,)."""

    def solve(self, learn_hyperparameters: bool, options: ExecutionOptions, /) -> None:
        """Solve for the coefficients, then optionally update the noise variance and the prior."""

    def damp(self, previous_coefficients: Floats, step_size: float, /) -> None:
        """Scale the step from the zero-padded `previous_coefficients` by `step_size`."""

    def find_children(
        self, max_subspaces: int, threshold: float, options: ExecutionOptions, /
    ) -> list[_Candidate]:
        """Return the candidates of `add_children`, by descending score."""

    def add_children(
        self, max_count: int, max_subspaces: int, threshold: float, options: ExecutionOptions, /
    ) -> int:
        """Add up to `max_count` children with the highest scores, and return their number."""

    def add_parentless_functions(self, max_count: int, options: ExecutionOptions, /) -> int:
        """Add up to `max_count` significant low-order functions, and return their number."""

    def add_largest_variance_functions(self, max_count: int, options: ExecutionOptions, /) -> int:
        """Add up to `max_count` children of largest prior variance, and return their number."""

    def truncate(self, function_count: int, /) -> None:
        """Remove all but the first `function_count` functions."""

    def predict(self, begin: int, end: int, options: ExecutionOptions, /) -> Floats:
        """Return the predictions for the stored rows `begin:end`, (end - begin,)."""

    def sample_errors(self, normal_samples: Floats, options: ExecutionOptions, /) -> Floats:
        """Convert standard normal samples (samples, size) to centered posterior samples."""

    def get_terms(self) -> list[_TermTuples]:
        """Return the term of each subspace that has a selected function."""

    def get_positions(self) -> Integers:
        """Return the position of each function in `get_terms()`, (size,)."""

    def get_coefficients(self) -> Floats:
        """Return the posterior mean of the coefficients, (size,)."""

    def compute_degrees_of_freedom(self) -> Floats:
        """Return the degrees of freedom (functions,) as of the last hyperparameter update."""

    def get_ridges(self) -> Floats:
        """Return the noise variance divided by each function's prior variance, (size,)."""

    def get_prior_weights(self) -> Floats:
        """Return the weights of the model of the log prior variances, (4 + 3 * dimensions,)."""

class FeatureTransforms:
    """A list of transforms that is converted once and applied many times."""

    def __init__(self, transforms: Sequence[FeatureTransform], /) -> None:
        """Convert and validate `transforms`."""

    def apply(
        self, rows: RowBatch, with_slopes: bool, options: ExecutionOptions, /
    ) -> tuple[Floats, Floats]:
        """Return the transformed values (transforms, rows) and slopes (transforms or 0, rows)."""

class ExpansionBatch:
    """Several expansions in the same hierarchical functions, such as posterior samples."""

    def __init__(
        self,
        transforms: Sequence[FeatureTransform],
        terms: Sequence[Term],
        positions: Integers,
        coefficients: NDArray[np.float32],
        /,
    ) -> None:
        """Store `coefficients` (functions, expansions) for the functions at `positions`."""

    def predict(self, rows: RowBatch, options: ExecutionOptions, /) -> Floats:
        """Return the values (rows, expansions)."""

class Evidence:
    """The negative log evidence of a `ProductKernel`, its gradient and leave-one-out statistics."""

    @property
    def negative_log_evidence(self) -> float:
        """The value without its constant term; infinite if the covariance is indefinite."""

    @property
    def scale_gradient(self) -> float:
        """The derivative with respect to log(scale)."""

    @property
    def noise_gradient(self) -> float:
        """The derivative with respect to the log of a common factor of the noise variances."""

    @property
    def variance_gradient(self) -> Floats:
        """The derivatives with respect to log(variances), (functions,)."""

    @property
    def loo_residuals(self) -> Floats:
        """The leave-one-out residuals, (rows,)."""

    @property
    def loo_precisions(self) -> Floats:
        """The inverse variances of the leave-one-out residuals, (rows,)."""

class ProductKernel:
    """A Gaussian process kernel that is a product of one finite-rank kernel per dimension."""

    def __init__(self, values: Floats, offsets: Sequence[int], /) -> None:
        """Store `values` (functions, rows); dimension j has `offsets[j]:offsets[j + 1]` of them."""

    def compute_evidence(
        self,
        variances: Floats,
        scale: float,
        constant: float,
        noise_variances: Floats,
        targets: Floats,
        options: ExecutionOptions,
        /,
    ) -> Evidence:
        """Evaluate `targets` (rows,) given `variances` (functions,), `noise_variances` (rows,)."""

def find_nearest_rows(
    rows: RowBatch,
    scales: Floats,
    is_categorical: Sequence[bool],
    query_count: int,
    neighbor_count: int,
    options: ExecutionOptions,
    /,
) -> Integers:
    """Return the first rows' nearest other rows, closest first: (query_count, neighbor_count)."""

def find_lattice_vertices(
    lattices: Sequence[_Lattice], rows: RowBatch, max_vertices: int, options: ExecutionOptions, /
) -> list[_VertexKeys]:
    """Return, per lattice, up to `max_vertices` sorted keys of vertices near two or more rows."""

class LatticeEnsemble:
    """The piecewise linear basis functions of the stored vertices of several lattices."""

    def __init__(self, lattices: Sequence[_Lattice], keys: Sequence[_VertexKeys], /) -> None:
        """Build a hash table from the strictly increasing `keys` of each lattice."""

    def predict(
        self,
        rows: RowBatch,
        coefficients: Floats,
        with_jacobian: bool,
        options: ExecutionOptions,
        /,
    ) -> tuple[Floats, Floats]:
        """Return B @ `coefficients` (rows,) and its derivatives (columns or 0, rows)."""

    def compute_weighted_sums(self, rows: RowBatch, options: ExecutionOptions, /) -> Floats:
        """Return B'Wy (vertices,), which is additive over chunks of rows."""
