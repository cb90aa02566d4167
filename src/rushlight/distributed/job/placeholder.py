"""What `mpiexec` runs in the place of a rank. It hands over its seat in the job, and waits to be dismissed."""

import json
import os
import socket
import sys

if __name__ == "__main__":
    seats, dismissal = map(int, sys.argv[1:])
    seat = {name: value for name, value in os.environ.items() if name.startswith(("PMI_", "MPI_LOCAL"))}
    socket.send_fds(socket.socket(fileno=seats), [json.dumps(seat).encode()], [int(seat["PMI_FD"])])
    os.read(dismissal, 1)
