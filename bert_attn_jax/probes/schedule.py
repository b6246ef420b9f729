"""When a probe's learning rate falls and when its training stops: both follow its dev loss."""

from dataclasses import dataclass, field

from bert_attn_jax.results.probes import LearningCurve


@dataclass(frozen=True)
class Schedule:
    """The defaults are Hewitt and Manning's.

    An epoch gains when its dev loss is lower than the best so far by more than `least_gain`.
    After any other epoch the rate is multiplied by `decay`. Training stops after `patience` such
    epochs in a row, or `epochs` in all, and the best epoch's parameters are kept.
    """

    learning_rate: float = 1e-3
    decay: float = 0.1
    patience: int = 5
    epochs: int = 40
    least_gain: float = 1e-4


@dataclass
class History:
    """A learning curve, one entry an epoch. `best_epoch` counts from 1."""

    train_loss: list[float] = field(default_factory=list)
    dev_loss: list[float] = field(default_factory=list)
    learning_rate: list[float] = field(default_factory=list)
    best_epoch: int = 0

    @property
    def epochs(self) -> int:
        return len(self.dev_loss)

    def next_rate(self, schedule: Schedule) -> float:
        if not self.epochs:
            return schedule.learning_rate
        return self.learning_rate[-1] * (1 if self.best_epoch == self.epochs else schedule.decay)

    def record(self, schedule: Schedule, train_loss: float, dev_loss: float) -> bool:
        """Adds an epoch, and says whether it gained."""
        gained = (
            not self.epochs or dev_loss < self.dev_loss[self.best_epoch - 1] - schedule.least_gain
        )
        self.learning_rate.append(self.next_rate(schedule))
        self.train_loss.append(train_loss)
        self.dev_loss.append(dev_loss)
        if gained:
            self.best_epoch = self.epochs
        return gained

    def is_over(self, schedule: Schedule) -> bool:
        return self.epochs >= schedule.epochs or self.epochs - self.best_epoch >= schedule.patience

    def as_json(self) -> LearningCurve:
        return {
            "best_epoch": self.best_epoch,
            "train_loss": self.train_loss,
            "dev_loss": self.dev_loss,
            "learning_rate": self.learning_rate,
        }
