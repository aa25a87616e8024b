from gnocli.training.step import TrainingStep
from gnocli.training.warm_up import warm_up_kernels


def test_warm_up_completes_its_steps(monkeypatch):
    """Its process discards errors, so a broken step would only make the first run slower."""
    losses = []
    train_batch = TrainingStep.train_batch
    monkeypatch.setattr(
        TrainingStep, "train_batch", lambda *arguments: losses.append(train_batch(*arguments))
    )
    warm_up_kernels()
    assert [bool(loss.isfinite()) for loss in losses] == [True, True]
