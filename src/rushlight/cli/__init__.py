"""The `rushlight` command."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from rushlight import _family
from rushlight.cli.devices import set_spilling
from rushlight.cli.errors import UsageError
from rushlight.cli.options import parser, split_off_program
from rushlight.cli.rank import say_once
from rushlight.cli.run import run


def main(arguments: Sequence[str] | None = None, is_rank: bool = False) -> None:
    own, program = split_off_program(list(sys.argv[1:] if arguments is None else arguments))
    try:
        options = parser().parse_args(own)
        if options.command == "run" and options.nproc and not is_rank:
            from rushlight.cli.ranks import run_ranks

            run_ranks(options.nproc, own, program)
        elif options.command == "run":
            _family.run_words = own
            set_spilling(options.spill, options.spill_limit)
            run(program, options.budget, options.emulate_cuda, options.report, options.ignore)
        elif options.command == "estimate":
            from rushlight.cli.estimate import estimate

            set_spilling(options.spill, options.spill_limit)
            estimate(program, options.steps, options.device, options.timeout)
        else:
            from rushlight.cli.demo import demo  # It imports libraries that `run` should not wait for.

            demo(options.file, options.steps, options.report)
    except UsageError as error:
        if is_rank:
            say_once(None, f"rushlight: {error}")
        else:
            print(f"rushlight: {error}", file=sys.stderr)
        sys.exit(2)
