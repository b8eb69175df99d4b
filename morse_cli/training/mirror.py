"""A batch as a mirror shows it, matches and all: twice the samples, for none of the flow."""

import torch
from torch import Tensor

from morse_cli.geometry.camera import CameraFit
from morse_cli.geometry.matches import DenseMatches, Inputs, PatchMatches
from morse_cli.training.samples import Answers, Sample


def mirrored(batch: Sample) -> Sample:
    targets, context, nearest, nearest_colours = batch.inputs
    inputs = Inputs(_patches(targets), context, _dense(nearest), nearest_colours.flip(-2))
    to_key = _negated(batch.to_key.flip(-2), -1, 0)
    return Sample(batch.rgb.flip(-2), to_key, inputs, _answers(batch.answers))


def _patches(matches: PatchMatches) -> PatchMatches:
    last_cell = 2 * matches.noise.shape[-1] - 1
    points = matches.points.flip(-1)
    points[..., ::2, :, :].neg_().add_(last_cell)
    plain = ("noise", "weight", "fb_error", "inside", "correlation")
    return matches._replace(
        points=points,
        structure=_negated(matches.structure.flip(-1), -3, 1),
        colours=matches.colours.flip(-2),
        camera=_camera(matches.camera, last_cell),
        **{name: getattr(matches, name).flip(-1) for name in plain},
    )


def _dense(matches: DenseMatches) -> DenseMatches:
    flow, fb_error, texture, camera = matches
    camera = _camera(camera, texture.shape[-1] - 1)
    return DenseMatches(_negated(flow.flip(-2), -1, 0), fb_error.flip(-1), texture.flip(-1), camera)


def _camera(fit: CameraFit, last_cell: int) -> CameraFit:
    mirror = torch.tensor([[-1.0, 0, last_cell], [0, 1, 0], [0, 0, 1]])
    mirror = mirror.to(fit.homography.device, non_blocking=True)
    return fit._replace(
        homography=mirror @ fit.homography @ mirror,
        fundamental=-mirror.T @ fit.fundamental @ mirror,  # the flow must still run forward
        rival=mirror @ fit.rival @ mirror,
    )


def _answers(answers: Answers) -> Answers:
    width = 2 * answers.movers.shape[-1]
    return answers._replace(
        cells=answers.cells.flip(-1),
        movers=answers.movers.flip(-1),
        queries=answers.queries + (width - 1 - 2 * (answers.queries % width)),
        pose=_negated(answers.pose.clone(), -1, 1, 2, 3),  # yaw, roll and sideways travel
    )


def _negated(values: Tensor, dim: int, *places: int) -> Tensor:
    """In place."""
    for place in places:
        values.select(dim, place).neg_()
    return values
