"""The training loop."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from treadle import files
from treadle.engine import distributed
from treadle.engine.checkpoints import BackgroundWriter, Checkpoints, State, snapshot
from treadle.engine.parts import Extension, Part, Update
from treadle.engine.signals import on_stop_signal
from treadle.errors import Interrupted, UserError
from treadle.messages import log


class Loop:
    """Counts steps. Each runs the updates, then the extensions that are due, then saves if that is due.

    The run lasts `steps` steps or `epochs` epochs of `epoch_steps`, by default one pass over the first
    update's data. With `out`, state is saved there every `save_every` steps unless that is None, every
    `save_seconds`, on SIGINT, SIGTERM and SIGHUP and at the end, and a later run continues from it.
    """

    def __init__(
        self,
        updates: Sequence[Update],
        *,
        steps: int | None = None,
        epochs: int | None = None,
        epoch_steps: int | None = None,
        extensions: Sequence[Extension] = (),
        out: str | os.PathLike[str] | None = None,
        save_every: int | None = 1000,
        save_seconds: float = 120,
        log_every: int = 50,
    ) -> None:
        epoch_steps = epoch_steps or updates[0].epoch_steps or steps
        if (steps is None) == (epochs is None) or not epoch_steps:
            raise UserError("Give Loop either steps, or epochs with an update or epoch_steps that sets their length.")
        self.updates, self.extensions = list(updates), list(extensions)
        self.epoch_steps: int = epoch_steps
        self.steps: int = steps or (epochs or 0) * epoch_steps
        self.out = None if out is None else Path(out)
        self.step = 0
        """The steps taken so far."""
        self.record: dict[str, float] = {}
        """The metrics logged at this step, or nothing. An extension may add some for those after it."""
        self.stopped_early = False
        self.writer = BackgroundWriter()
        """What is submitted to it is on disk before the next checkpoint is."""
        self._checkpoints = None if self.out is None else Checkpoints(self.out)
        self._save_every, self._save_seconds, self._log_every = save_every, save_seconds, log_every
        self._signal = 0
        self._saved_at = time.monotonic()
        self._timed_steps, self._timed_seconds = 0, 0.0

    @property
    def epoch(self) -> int:
        """The epoch of the step just taken, counted from 1."""
        return -(-self.step // self.epoch_steps)

    @property
    def finished(self) -> bool:
        return self.step >= self.steps or self.stopped_early

    def stop(self) -> None:
        """Finish after this step. Every process must ask at the same step."""
        self.stopped_early = True

    def run(self) -> None:
        """Train to the end, from the newest checkpoint if there is one. Raises `Interrupted` after a signal."""
        with ExitStack() as stack:
            if self.out and distributed.is_main():
                stack.enter_context(files.exclusive(self.out))
            stack.enter_context(closing(self.writer))
            self._resume()
            if self.finished:
                log.info(f"This run already finished, at step {self.step}. Give it more epochs or steps to go on.")
            else:
                for part in self._parts().values():
                    stack.callback(part.close)
                for update in self.updates:
                    update.start(range(self.step, self.steps))
            # Several processes hear a signal from their launcher too, which ends them at its own second one.
            stack.enter_context(on_stop_signal(self._note_signal, second_ends=distributed.world_size() == 1))
            if not self.finished:
                self._train()
            for extension in self.extensions:
                extension.after_finish(self)

    def _train(self) -> None:
        for extension in self.extensions:
            extension.before_training(self)
        while not self.finished:
            self._take_step()
            self._run_extensions()
            self._save_if_due()
        distributed.run_on_main(self.writer.flush)
        # Before the last save, so that a checkpoint marked finished means that all was done.
        for extension in self.extensions:
            extension.after_training(self)
        self._save()
        distributed.run_on_main(self.writer.flush)

    def _take_step(self) -> None:
        began = time.perf_counter()
        for update in self.updates:
            update(self.step)
        self.step += 1
        logged = self.step % self._log_every == 0 or self._ends_epoch()
        metrics = {k: v for update in self.updates for k, v in update.metrics().items()} if logged else {}
        self._timed_steps += 1
        self._timed_seconds += time.perf_counter() - began
        self.record = {}
        if logged:
            speed = self._timed_steps * max(update.batch_size for update in self.updates) / self._timed_seconds
            self.record = {"step": self.step, "epoch": self.epoch, "samples_per_second": speed, **metrics}
            self._timed_steps, self._timed_seconds = 0, 0.0

    def _ends_epoch(self) -> bool:
        return self.step % self.epoch_steps == 0 or self.finished

    def _run_extensions(self) -> None:
        for extension in self.extensions:
            if extension.trigger is None or extension.trigger(self):
                extension.after_step(self)
                if self._ends_epoch():
                    extension.after_epoch(self)

    def _note_signal(self, number: int) -> None:
        self._signal = number

    def _save_if_due(self) -> None:
        if self.finished:
            return
        # Clocks and signals differ between processes, and all must act at one step.
        signal, overdue, failed = distributed.all_reduce_max(
            self._signal, time.monotonic() - self._saved_at >= self._save_seconds, self.writer.failed
        )
        if signal or overdue or (self._save_every and self.step % self._save_every == 0):
            self._save()
        if signal or failed:
            distributed.run_on_main(self.writer.flush)
        if signal:
            if self.out:
                log.info(f"Stopped by a signal and saved at step {self.step}. The same command continues the run.")
            raise Interrupted(signal)

    def _save(self) -> None:
        if checkpoints := self._checkpoints:
            for extension in self.extensions:
                extension.before_save(self)
            if distributed.is_main():
                self.writer.submit("checkpoint", partial(checkpoints.save, self.step, snapshot(self._state())))
        self._saved_at = time.monotonic()

    def _state(self) -> State:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return {"step": self.step, "steps": self.steps, "stopped_early": self.stopped_early, "parts": parts}

    def _resume(self) -> None:
        if not self._checkpoints or not (state := distributed.run_on_main(self._checkpoints.load)):
            return
        if self.steps < state["steps"]:
            raise UserError(
                f"The run in {self.out} has {state['steps']} steps and cannot shrink to {self.steps}. "
                "Ask for at least as many epochs or steps, or choose another --out."
            )
        self.step = state["step"]
        self.stopped_early = state["stopped_early"] and self.steps == state["steps"]
        for name, part in self._parts().items():
            if name in state["parts"]:
                part.load_state_dict(state["parts"][name])
            elif isinstance(part, Update):
                raise UserError(f"The run in {self.out} has no state for {name}. Choose another --out.")
        if not self.finished:
            log.info(f"Resuming from step {self.step}")

    def _parts(self) -> dict[str, Part]:
        """List the loop's parts, named by key and occurrence, so that adding an extension leaves the others' state in
        place.
        """
        seen: Counter[str] = Counter()
        named: dict[str, Part] = {}
        for part in [*self.updates, *self.extensions]:
            kind = vars(type(part)).get("state_key", type(part).__name__)  # A subclass does not inherit it.
            named[f"{kind}/{seen[kind]}"] = part
            seen[kind] += 1
        return named
