"""What a step of the bare loop costs when its update does nothing, against Ignite's engine."""

from ignite.engine import Engine
from measure import interleaved, seconds, spread

import treadle

STEPS = 100_000


class Nothing(treadle.Update):
    def __call__(self, step):
        pass


contenders = {
    "Treadle": lambda: seconds(treadle.Loop([Nothing()], steps=STEPS).run),
    "Ignite": lambda: seconds(lambda: Engine(lambda engine, batch: None).run(range(STEPS))),
}
for name, times in interleaved(contenders, repeats=5).items():
    print(f"{name}: {spread(1e6 * time / STEPS for time in times)} µs a step")
