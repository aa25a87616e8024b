import pytest
import torch

from gnocli.runtime import threads


@pytest.fixture(scope="module")
def three_threads_and_poisoned_outputs():
    """Split every kernel over three threads, and fill new tensors with NaN to reveal unwritten elements."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "_GRAIN_SIZE", 1)
        patch.setattr(torch.Tensor, "new_empty", lambda like, *shape: like.new_zeros(*shape).fill_(torch.nan))
        yield
    torch.set_num_threads(previous_count)
