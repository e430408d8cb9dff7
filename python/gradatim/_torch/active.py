"""Which recorder, if any, this thread's PyTorch code is running under."""

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gradatim._torch.recorder import Recorder


class Active(threading.local):
    recorder: "Recorder | None" = None


active = Active()
