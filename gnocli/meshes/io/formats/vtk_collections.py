"""Files that list other files. Members are opened individually, because VTK would skip a missing one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gnocli.errors import InputError
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.collections import Member, read_members
from gnocli.meshes.io.read import open_file
from gnocli.meshes.io.truncation import is_initial_openfoam_export
from gnocli.meshes.mesh import SolverStatus


def open_blocks(path: Path) -> OpenedFile:
    members = read_members(path)
    status: SolverStatus = "unsolved" if is_initial_openfoam_export(path) else "unknown"
    return OpenedFile([], lambda _: _load_members(members, path), solver_status=status)


def open_series(path: Path) -> OpenedFile:
    members_by_time: dict[float, list[Member]] = {}
    for member in read_members(path):
        step_members = members_by_time.setdefault(member.time or 0.0, [])
        if member not in step_members:  # a restarted run may list a file again
            step_members.append(member)
    times = sorted(members_by_time)
    return OpenedFile(times, lambda step: _load_members(members_by_time[times[step]], path) if times else [])


def _load_members(members: Sequence[Member], path: Path) -> list[Block]:
    blocks = []
    for member in members:
        try:
            opened_file = open_file(member.path)
            if len(opened_file.times) + len(opened_file.modes) > 1:
                raise InputError(f"{member.path}, which holds several steps itself; give that file instead")
            member_blocks = opened_file.load_blocks(0)
        except InputError as error:
            raise InputError(f"{path}: lists {error}") from error
        except ValueError as error:
            raise ValueError(f"in {member.path.name}: {error}") from error
        for block in member_blocks:
            if opened_file.solver_status != "unknown":
                block = replace(block, mesh=replace(block.mesh, solver_status=opened_file.solver_status))
            blocks.append(replace(block, name=member.name + block.name))
    return blocks
