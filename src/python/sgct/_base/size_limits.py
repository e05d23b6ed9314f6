"""The documented size limits. A request that exceeds one is rejected before any allocation."""

MAX_COLUMNS = 10_000
MAX_ZERO_BOUNDARY_COLUMNS = 200  # a product of more hat functions underflows
MAX_CATEGORIES = 1 << 20  # per column; above it, only the sampled rows' categories are recorded
MAX_GRID_COLUMNS = 12  # the columns of one component grid whose level exceeds 1
MAX_CLASSES = 1_000
MAX_SUGGESTIONS = 10_000
MAX_GRIDS = 100_000
MAX_OPTICOM_GRIDS = 10_000
MAX_GRID_POINTS = 20_000_000
MAX_GRID_BYTES = 4 << 30
MAX_FUNCTIONS = 20_000  # the basis functions in one dense linear system
MAX_TARGET_VALUE = 1e150  # its square must be finite
MAX_FEATURE_VALUE = 1e290  # larger values are clipped to this


def check_limit(
    subject: str, size: float, unit: str, maximum: float, remedy: str, *, verb: str = "requires"
) -> None:
    """Raise a `ValueError` if `size` exceeds `maximum`. `subject` names what has that size."""
    if size > maximum:
        formatted = f"{size:,.0f}" if size < 1e15 else "over 10^15"
        raise ValueError(
            f"{subject} {verb} {formatted} {unit}; the limit is {maximum:,.0f}. {remedy}"
        )
