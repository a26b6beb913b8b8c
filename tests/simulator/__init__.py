"""A simulated GPU, on which the CUDA and MPS branches run without one: `with simulated("cuda") as gpu:`.

Tensors stay on the CPU, and those that would be on the device have a tagged storage. Only torch is patched, never
Treadle. It shows nothing of real kernels, half precision, streams, NCCL or memory.
"""

from tests.simulator.device import real_or_simulated, simulated
from tests.simulator.rules import SilentFaultError

__all__ = ["SilentFaultError", "real_or_simulated", "simulated"]
