"""The network's dimensions."""

from dataclasses import dataclass

BACKBONE = "facebook/dinov2-small"
PATCH = 14
MAX_LOGIT = 10.0  # the logits of a mask are kept within this of zero
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))  # the mean and the standard deviation
GEOMETRY = ("dense", "refined", "hypotheses")  # all that comes of optical flow
INPUTS = (*GEOMETRY, "light", "far", "vit")


@dataclass(frozen=True)
class ModelConfig:
    # Per-frame ViT. A pretrained one is the first blocks of DINOv2-S, frozen; depth 0 is none.
    vit_pretrained: bool = True
    vit_width: int = 384
    vit_depth: int = 8
    vit_scale: float = 0.875  # of the working size
    # Convolutional branch at strides 2, 4, 8 and 16.
    widths: tuple[int, ...] = (16, 24, 48, 96)
    # Transformer blocks over both views, at stride 16 times `joint_pool`.
    joint_width: int = 96
    joint_depth: int = 2
    joint_pool: int = 2
    query_width: int = 32
    cross_blocks: int = 4
    camera_head: bool = True
    without: tuple[str, ...] = ()  # of `INPUTS`: those that the network is not shown
    pair_trunk: bool = False  # lone pairs have a trunk of their own, and alone are queried

    def __post_init__(self) -> None:
        for name in ("widths", "without"):  # JSON and TOML give lists
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if unknown := set(self.without) - set(INPUTS):
            raise ValueError(f"{', '.join(sorted(unknown))} is not one of {', '.join(INPUTS)}")


CONFIGS = {
    "small": ModelConfig(),
    # ViT-g's 40 blocks: the first 13 see one frame, the rest see both.
    "paper": ModelConfig(
        vit_pretrained=False,
        vit_width=1536,
        vit_depth=13,
        vit_scale=504 / 512,
        widths=(32, 64, 128, 256),
        joint_width=1536,
        joint_depth=27,
        joint_pool=1,
        query_width=256,
        without=GEOMETRY,
    ),
}
