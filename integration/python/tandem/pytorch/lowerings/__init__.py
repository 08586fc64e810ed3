"""ATen's ops in terms of ONNX's operators."""

from tandem.pytorch.lowerings import creation, elementwise, indexing, layers, reductions, shapes
from tandem.pytorch.lowerings.table import LOWERINGS

# For these, PyTorch's own decomposition is traced.
DECOMPOSED = {
    *(
        "_upsample_nearest_exact1d",
        "_upsample_nearest_exact2d",
        "_upsample_nearest_exact3d",
        "addcdiv",
    ),
    *("addcmul", "addmv", "addr", "aminmax", "binary_cross_entropy_with_logits", "bucketize"),
    *(
        "channel_shuffle",
        "count_nonzero",
        "deg2rad",
        "diag_embed",
        "eye",
        "frac",
        "glu",
        "hardshrink",
    ),
    *(
        "huber_loss",
        "im2col",
        "index_add",
        "index_copy",
        "index_fill",
        "isin",
        "isneginf",
        "isposinf",
    ),
    *("lerp", "linalg_cross", "linspace", "logaddexp", "mse_loss", "nan_to_num", "nansum"),
    *("pixel_shuffle", "pixel_unshuffle", "rad2deg", "rot90", "select_scatter", "sgn"),
    *("smooth_l1_loss", "soft_margin_loss", "softshrink", "std_mean", "take", "threshold"),
}

__all__ = [
    "DECOMPOSED",
    "LOWERINGS",
    "creation",
    "elementwise",
    "indexing",
    "layers",
    "reductions",
    "shapes",
]
