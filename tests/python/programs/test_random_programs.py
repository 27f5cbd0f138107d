"""Random programs against eager.

NVFUSER_TEST_SEEDS=0:5000 runs those seeds, not the usual few. aliased:0:500 and chain:0:500 are other kinds.
Commas join several ranges.
"""

import os

import pytest

import aliased_programs
import movement_chains
import program_generator
from generated_program import LayoutError, failure_of, has_mistraced_strides, shrink

_GENERATORS = {"mixed": program_generator, "aliased": aliased_programs, "chain": movement_chains}
_USUAL_SEEDS = "0:20,aliased:0:8,chain:0:2"
# PyTorch is known to get these first seeds right, so none of their failures is excused.
_SOUND_COUNTS = {"mixed": 40, "aliased": 12, "chain": 4}


def _programs():
    programs = []
    for seeds in (os.environ.get("NVFUSER_TEST_SEEDS") or _USUAL_SEEDS).split(","):
        *_, kind, first, end = "mixed", *seeds.split(":")
        programs += [(kind, seed) for seed in range(int(first), int(end))]
    return programs


def _fault_in_pytorch(program, failure):
    """A wrong value is never excused, whoever else gets it wrong."""
    if isinstance(failure, AssertionError):
        return None
    if type(failure_of(program, "aot_eager")) is type(failure):
        return "aot_eager fails in the same way"
    if isinstance(failure, LayoutError) and has_mistraced_strides(program):
        return "PyTorch traces other strides than its kernels give"
    return None


@pytest.mark.parametrize(("kind", "seed"), _programs())
def test_random_program_matches_eager(kind, seed):
    program = _GENERATORS[kind].generate(seed)
    failure = failure_of(program)
    if failure is None:
        return
    if seed >= _SOUND_COUNTS[kind] and (excuse := _fault_in_pytorch(program, failure)):
        pytest.skip(f"seed {seed}: {excuse}: {str(failure)[:200]}")
    program, failure = shrink(program, failure)
    raise AssertionError(f"this part of the program fails:\n{program}") from failure
