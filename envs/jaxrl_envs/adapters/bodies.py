"""A flat picture of a MuJoCo model's bodies, which needs no OpenGL."""

import functools
import itertools
from typing import Any, NamedTuple

import mujoco
import numpy as np
from scipy.spatial import ConvexHull

from jaxrl_envs import drawing

_WIDTH, _HEIGHT = 400, 240
_SHAPE, _JOINT = mujoco.mjtGeom, mujoco.mjtJoint
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))


class _View(NamedTuple):
    up: int  # the axis that points up in the picture, in which x points right
    centre: np.ndarray  # [3] metres
    scale: float  # pixels a metre
    follows: int  # the body that stays in the middle, or 0 for none


def draw(model: Any, pose: dict[str, Any]) -> np.ndarray:
    """From above if they are weightless or move in a level plane, and otherwise from the side."""
    data, view = _placed(model, pose), _view(model)
    canvas, centre = drawing.Canvas(_WIDTH, _HEIGHT), view.centre.copy()
    if not np.isfinite(data.geom_xpos).all():  # the simulation has blown up
        return canvas.pixels()
    if view.follows:
        centre[:2] = data.subtree_com[view.follows, :2]

    def pixel(point: Any) -> tuple[float, float]:
        offset = view.scale * (np.asarray(point) - centre)
        return _WIDTH / 2 + offset[0], _HEIGHT / 2 - offset[view.up]

    level = pixel((0, 0, 0))[1]
    canvas.line((0, level), (_WIDTH, level), 1, drawing.FAINT)
    for metre in range(int(centre[0]) - 5, int(centre[0]) + 6):
        x = pixel((metre, 0, 0))[0]
        canvas.line((x, level), (x, level + 8), 2, drawing.FAINT)
    for index in _drawn(model):
        body, size = model.geom_bodyid[index], model.geom_size[index]
        shape = _SHAPE(model.geom_type[index])
        middle, axes = data.geom_xpos[index], data.geom_xmat[index].reshape(3, 3)
        colour = (drawing.ORANGE, drawing.BLUE)[body % 2] if body else drawing.FAINT
        if shape in (_SHAPE.mjGEOM_BOX, _SHAPE.mjGEOM_MESH):
            corners = np.array([pixel(middle + axes @ (size * each)) for each in _CORNERS])
            canvas.polygon(list(corners[ConvexHull(corners, qhull_options="QJ").vertices]), colour)
            continue
        radius, half = size[0], axes[:, 2] * size[1] * (shape != _SHAPE.mjGEOM_SPHERE)
        if shape == _SHAPE.mjGEOM_ELLIPSOID:
            radius = np.median(size)
            half = axes[:, size.argmax()] * (size.max() - radius)
        canvas.rod(pixel(middle - half), pixel(middle + half), max(view.scale * radius, 1), colour)
    return canvas.pixels()


def _placed(model: Any, pose: dict[str, Any]) -> Any:
    data = mujoco.MjData(model)
    for name, value in pose.items():
        getattr(data, name)[:] = value
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    return data


def _drawn(model: Any) -> np.ndarray:
    """Of what is fixed to the world only spheres are, since those are targets."""
    is_solid = ~np.isin(model.geom_type, (_SHAPE.mjGEOM_PLANE.value, _SHAPE.mjGEOM_HFIELD.value))
    is_sphere = model.geom_type == _SHAPE.mjGEOM_SPHERE.value
    return np.flatnonzero(is_solid & ((model.geom_bodyid > 0) | is_sphere))


@functools.lru_cache(maxsize=8)
def _view(model: Any) -> _View:
    """One that holds whatever the bodies can reach, so that it stays the same in a film."""
    data, drawn = _placed(model, {}), _drawn(model)
    kinds, is_upright = model.jnt_type, np.abs(data.xaxis[:, 2]) > 0.5
    slides, hinges = kinds == _JOINT.mjJNT_SLIDE.value, kinds == _JOINT.mjJNT_HINGE.value
    is_off = model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_GRAVITY.value
    has_weight = model.opt.gravity.any() and not is_off
    up = 2 if has_weight and not np.all((slides & ~is_upright) | (hinges & is_upright)) else 1
    roams = (kinds == _JOINT.mjJNT_FREE.value) | (slides & (model.jnt_limited == 0))
    # What roams is followed only if it is the body that is driven, and not a ball or a target.
    roots = model.body_rootid[model.jnt_bodyid]
    driven = roots[model.actuator_trnid[0, 0] % model.njnt] if model.nu else roots[0]
    follows = int(driven) if np.any(roams & (roots == driven)) else 0

    centre = data.subtree_com[follows].copy() if follows else data.xanchor[0].copy()
    distances = np.linalg.norm(data.geom_xpos[drawn] - centre, axis=1) + model.geom_rbound[drawn]
    reach = max(distances.max(initial=0), 1e-3)
    travel = np.abs(model.jnt_range[slides & ~roams & (roots == driven)]).max(initial=0)
    if follows and up == 2:  # the floor stays in view
        reach = max(reach, abs(centre[2]))
        centre[2] = 0.9 * reach
    is_level = up == 1 and not follows
    high, wide = reach + travel * is_level, reach + travel * (not follows)
    return _View(up, centre, 0.42 * min(_HEIGHT / high, _WIDTH / wide), follows)
