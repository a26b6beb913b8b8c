"""Treadle, with an empty cache."""

import shared
from shared import settings

import treadle


class Clock(treadle.Extension):
    """An epoch has one record, whose speed covers its loading and its steps."""

    def before_training(self, loop):
        self.began, self.epochs = shared.now(), []

    def after_epoch(self, loop):
        seconds = settings.epoch_steps * settings.batch_size / loop.record["samples_per_second"]
        self.epochs.append((self.began, self.began + seconds))
        self.began, self.top1 = shared.now(), loop.record["val/top1"]


if __name__ == "__main__":
    options = {
        name: vars(settings)[name] for name in ("size", "epochs", "batch_size", "epoch_steps", "precision", "out")
    }
    options |= {"backbone": shared.BACKBONE, "lr": shared.LR, "weight_decay": shared.WEIGHT_DECAY, "crop": shared.CROP}
    options |= {"warmup": shared.WARMUP_STEPS / settings.epoch_steps, "label_smoothing": shared.SMOOTHING, "color": 0}
    options |= {"log_every": settings.epoch_steps, "cache_dir": f"{settings.out}/cache"}
    treadle.train("classify", settings.data, extensions=[clock := Clock()], **options)
    shared.finish(clock.epochs, clock.top1)
