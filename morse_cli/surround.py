"""The matches on both sides of a frame, gathered for the network that judges them together."""

from collections.abc import Sequence

import numpy as np

from morse_cli.correspondence import Link, chain
from morse_cli.frames import Array
from morse_cli.scrutiny import scrutinise, scrutinise_span

REACH = 2  # gaps to each side


def survey(behind: Sequence[Link], ahead: Sequence[Link]) -> list[Array]:
    """The fields of a `consensus.Surround`, from the steps up to a frame and those on from it.

    At the end of a shot, the one side that there is stands for both.
    """
    sides, ends = [], []
    if behind:
        sides.append((behind[-1].reverse, behind[-1].camera[1]))
        ends.append(chain(behind).reverse)
    if ahead:
        sides.append((ahead[0], ahead[0].camera[0]))
        ends.append(chain(ahead))
    looks = [scrutinise(*side) for side in sides]
    links, cameras = [sides[0][0], sides[-1][0]], [sides[0][1], sides[-1][1]]
    return [
        np.stack([link.forward for link in links]),
        links[0].source.texture,
        np.stack(cameras),
        np.stack([looks[0], looks[-1], scrutinise_span(*ends[::-1])]),
        np.stack([link.backward for link in links]),
        np.stack([link.target.colours for link in links]),
        np.array([-1 if behind and ahead else 1, 1], np.float32),
    ]
