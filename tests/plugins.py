"""Users' own functions, as the tests plug them in."""

import os
import signal
import time
from pathlib import Path

import cv2
import numpy as np


def blend(stack, share=0.5):
    return share * stack[0] + (1 - share) * stack[1]


def in_bytes(stack):
    return stack[0] * 255


def die_on_second_call(stack, calls=[]):  # noqa: B006
    calls.append(None)
    if len(calls) == 2 and os.environ.get("DIE"):
        os.kill(os.getpid(), signal.SIGKILL)
    return stack[0]


def bright_spots(picture, least=100):
    """A detector that takes each bright patch for a person, the surer the larger it is."""
    assert (picture.dtype, picture.shape[2:]) == (np.uint8, (3,))
    _, _, patches, _ = cv2.connectedComponentsWithStats(np.uint8(picture[..., 1] > least))
    corner, size, area = patches[1:, :2], patches[1:, 2:4], patches[1:, 4]
    return np.hstack([corner, corner + size]), area


def blend_as_a_file_says(stack):
    return blend(stack, float(Path("share.txt").read_text()))


def only_the_first(stack):
    return np.ones_like(stack) * np.float32([1, 0])[:, None, None]


def distance_from_first(a, b, fused):
    return abs(fused - a).mean()


distance_from_first.higher_is_better = False


def meet(stack, fate):
    """As a job on a cluster may."""
    if fate != "delay":
        os.kill(os.getpid(), signal.SIGKILL if fate == "death" else signal.SIGUSR2)
    time.sleep(2)
    return stack.mean(0)
