"""What `rushlight run --nproc` starts for each rank. With `-m`, the user's directory could hide modules from us."""

import os
import sys
from multiprocessing.connection import Connection

from rushlight._family import Family
from rushlight.cli import main

if __name__ == "__main__":
    line = int(sys.argv[1])
    os.set_inheritable(line, False)
    Family(os.environ["TORCHELASTIC_RUN_ID"], int(os.environ["WORLD_SIZE"]), Connection(line)).enter()
    main(sys.argv[2:], is_rank=True)
