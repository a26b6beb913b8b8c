"""An extension that ends a run once it is good enough, and remembers its progress across a resume."""

import treadle


class StopWhenGood(treadle.Extension):
    """Stops after so many evaluations in a row at which `metric` reached `target`."""

    def __init__(self, metric, target, in_a_row=2):
        self.metric, self.target, self.in_a_row, self.streak = metric, target, in_a_row, 0

    def after_epoch(self, loop):
        if self.metric in loop.record:
            self.streak = self.streak + 1 if loop.record[self.metric] >= self.target else 0
        if self.streak >= self.in_a_row:
            loop.stop()

    def state_dict(self):
        return {"streak": self.streak}

    def load_state_dict(self, state):
        self.streak = state["streak"]


small = {"backbone": "test_resnet", "pretrained": False}
run = treadle.train("classify", "digits", **small, epochs=30, extensions=[StopWhenGood("val/top1", 0.7)])
print(f"top-1 {run.metrics['top1']:.3f} after {run.steps} steps")
